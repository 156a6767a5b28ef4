#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "api/opening/draft_model.h"
#include "api/opening/generation_defaults.h"
#include "api/opening/locate.h"
#include "api/opening/lossy_options.h"
#include "api/planning/budget.h"
#include "api/planning/gpu_set.h"
#include "api/planning/sizing.h"
#include "api/requests/prompt_encoder.h"
#include "api/requests/request.h"
#include "plan/speculation.h"

namespace snug {

namespace cpu {
struct Kernels;
}
class Runner;
class Sequence;
class Speculator;

struct MachineLimits {
  Bandwidths bandwidths;
  double flops = 0;
  // For the GPUs' own part of a pass, with nothing else to wait for.
  double gpu_prefill_seconds = 0;
  double gpu_decode_seconds = 0;
};

// Open a model, load it for what it is to do, then send it requests. For one thread.
class Model {
 public:
  // Gets each piece of text as it is made, and the token behind it.
  using OnToken = std::function<void(std::string_view text, std::optional<TokenId> token)>;

  // Downloads the model if need be, and checks its config against its headers. Reads no weights.
  Model(ModelOptions options, Reporter& reporter);
  ~Model();

  // Call one of these, once. They plan, refuse what cannot fit, and then load.
  // The context is made for this request.
  void load_for(const Request& request);
  // For requests yet unknown, whose prompts have at most most_chat_bytes(). Only the prompt is ignored.
  void load_for_chat(const Request& settings);
  // For a Service.
  void load_for_serving(const ClientBytes& client_bytes);
  // For measure_perplexity().
  void load_for_scoring();

  // What a request shares with the start of the one before it is not computed again.
  Answer generate(const Request& request, const OnToken& on_token);

  [[nodiscard]] PromptEncoder& encoder() { return encoder_; }
  [[nodiscard]] const ModelDescription& description() const { return description_; }
  [[nodiscard]] const std::string& folder() const { return location_.folder; }
  [[nodiscard]] const GenerationDefaults& defaults() const { return *defaults_; }
  // The tokens that end this request's answer.
  [[nodiscard]] std::vector<TokenId> end_tokens(const Request& request);

  // After loading.
  [[nodiscard]] Runner& runner();
  [[nodiscard]] Sequence& sequence();
  [[nodiscard]] Sampler& sampler();
  [[nodiscard]] Speculator* speculator();  // Null if nothing is guessed.
  [[nodiscard]] GuessMethod guess_method() const { return planned_.method; }
  [[nodiscard]] uint32_t concurrency() const { return options_.concurrency; }
  [[nodiscard]] bool makes_text() const { return makes_text_; }
  [[nodiscard]] uint32_t context_tokens() const { return plan().models[0].context_tokens; }
  [[nodiscard]] uint64_t most_chat_bytes() const { return context_tokens() * kChatBytesPerToken; }
  [[nodiscard]] const Plan& plan() const { return planned_.plan; }
  [[nodiscard]] uint64_t budget_bytes() const { return budget_.bytes(); }
  [[nodiscard]] std::string_view kernel_name() const;
  [[nodiscard]] const GpuSet& gpus() const { return gpus_; }
  // Takes a second or two. Only before the first request.
  MachineLimits measure_limits();

 private:
  struct Engine;

  void announce_download(const ModelHeaders& headers, uint64_t bytes);
  // Token ids need a tokenizer only to show the answer as text, and can do without.
  void use_tokenizer(const Request& request, const std::function<void()>& use);
  void check_prompt(const std::vector<TokenId>& tokens, const Request& request,
                    uint32_t context_tokens) const;
  // May give up the GPUs.
  void require_room(PlanRequest request);
  void open_gpus();
  void load(PlanRequest plan_request, const Request& request);
  // False if the GPUs have taught us something, and it must be tried again.
  [[nodiscard]] bool try_to_load(PlanRequest& plan_request);

  ModelOptions options_;
  Reporter& reporter_;
  const cpu::Kernels& kernels_;
  Budget budget_;
  ModelDescription description_;
  std::optional<DraftModel> draft_;
  SpeculativePlan planned_;  // The GPUs and the engine may borrow its description.
  GpuSet gpus_;
  Sizing sizing_;
  ModelLocation location_;
  PromptEncoder encoder_;
  std::vector<StampedPath> files_;
  std::optional<GenerationDefaults> defaults_;
  bool makes_text_ = true;
  uint32_t usual_new_tokens_ = kUsualNewTokens;
  std::optional<std::vector<TokenId>> encoded_prompt_;  // From load_for(), for the request that follows.
  Workload workload_;
  LossyOffers offers_;  // Planned before the arenas fill the budget, and told once speeds are known.
  std::unique_ptr<Engine> engine_;
};

}  // namespace snug
