#pragma once

#include <string>
#include <vector>

#include "api/requests/request.h"
#include "base/reporter.h"
#include "checkpoint/config.h"
#include "engine/sampling/sampler.h"

namespace snug {

// How a model's authors want it sampled: generation_config.json, or failing that the same keys in
// config.json.
class GenerationDefaults {
 public:
  // Warns of each setting there that would change the answer and that snug does not apply.
  GenerationDefaults(const std::string& folder, const Config& model_config, Reporter& reporter);

  // Refuses options that are out of range. Asking for a temperature, top-k, top-p or min-p turns sampling
  // on. With no seed, it draws one.
  [[nodiscard]] Sampling resolve(const SamplingOptions& options) const;
  [[nodiscard]] bool samples() const { return samples_; }
  [[nodiscard]] const std::vector<TokenId>& eos_tokens() const { return eos_tokens_; }
  // What an encoder-decoder's answer starts from.
  [[nodiscard]] TokenId decoder_start_token() const { return decoder_start_token_; }

 private:
  std::string path_;
  bool samples_ = false;
  Sampling sampling_;
  std::vector<TokenId> eos_tokens_;
  TokenId decoder_start_token_ = 0;
};

}  // namespace snug
