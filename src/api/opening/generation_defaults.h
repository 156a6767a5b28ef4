#pragma once

#include <string>
#include <vector>

#include "api/requests/request.h"
#include "checkpoint/config.h"
#include "engine/sampling/sampler.h"

namespace snug {

// How a model's authors want it sampled: generation_config.json, or failing that the same keys in
// config.json.
class GenerationDefaults {
 public:
  GenerationDefaults(const std::string& folder, const Config& model_config, uint32_t vocabulary_size);

  // Refuses a checkpoint with a setting that is wrong, or that would change the answer and is not supported.
  [[nodiscard]] const GenerationSettings& settings() const;
  // What it states of sampling and of the number of answers, as a JSON object.
  [[nodiscard]] const Json& stated() const { return stated_; }
  // Its limit for an answer after so many of the decoder's tokens, if it has one that leaves room.
  [[nodiscard]] std::optional<uint32_t> most_new_tokens(size_t lead_tokens) const;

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
  GenerationSettings settings_;
  std::string refusal_;  // Kept for whoever generates: a text can be scored without the settings.
  Json stated_;
  uint32_t max_new_tokens_ = 0;  // 0 for none.
  uint32_t max_length_ = 0;
  std::vector<TokenId> eos_tokens_;
  TokenId decoder_start_token_ = 0;
};

}  // namespace snug
