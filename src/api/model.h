#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "api/loaded_engine.h"
#include "api/opening/opened_model.h"
#include "api/planning/planner.h"
#include "api/requests/prompt_encoder.h"
#include "api/requests/request.h"

namespace snug {

class SideModels;

// Takes a model from its name to a loaded engine, sized for what it is to do. A Generator or a Service then
// sends it requests. For one thread.
class Model {
 public:
  // Opens it: see OpenedModel.
  Model(ModelOptions options, Reporter& reporter);

  // Call one of these, once. They plan, refuse what cannot fit, and then load.
  // The context is made for this request. Returns its prompt's tokens.
  std::vector<TokenId> load_for(const Request& request);
  // For requests yet unknown, whose prompts have at most most_chat_bytes(). Only the prompt is ignored.
  void load_for_chat(const Request& settings);
  // For a Service.
  void load_for_serving(const ClientBytes& client_bytes);
  // For measure_perplexity().
  void load_for_scoring();
  // For a few texts that a pooling model is to read. `encode` tokenizes them, and returns the longest's
  // length.
  void load_for_pooling(uint64_t text_bytes, size_t text_count, const std::function<uint32_t()>& encode);

  // Refuses a prompt that the model cannot read, or that leaves its answer no room in so many tokens.
  void check_prompt(const std::vector<TokenId>& tokens, const Request& request,
                    uint32_t context_tokens) const;

  [[nodiscard]] const ModelOptions& options() const { return options_; }
  [[nodiscard]] PromptEncoder& encoder(AdapterId adapter = 0) {
    return adapter < adapter_encoders_.size() && adapter_encoders_[adapter] ? *adapter_encoders_[adapter]
                                                                            : encoder_;
  }
  [[nodiscard]] const ModelDescription& description() const { return opened_.description; }
  [[nodiscard]] const std::string& folder() const { return opened_.location.folder; }
  [[nodiscard]] const GenerationDefaults& defaults() const { return *opened_.defaults; }

  // After loading.
  [[nodiscard]] LoadedEngine& engine() { return *engine_; }
  [[nodiscard]] GuessMethod guess_method() const { return planner_.planned().method; }
  [[nodiscard]] const SpeculativePlan& planned() const { return planner_.planned(); }
  [[nodiscard]] uint32_t concurrency() const { return options_.concurrency; }
  [[nodiscard]] bool has_backlog() const { return options_.backlog.has_value(); }
  // How many of a Generator's beams can run side by side.
  [[nodiscard]] uint32_t beam_slots() const { return beam_slots_; }
  [[nodiscard]] bool makes_text() const { return makes_text_; }
  [[nodiscard]] uint32_t context_tokens() const { return plan().models[0].context_tokens; }
  [[nodiscard]] uint64_t most_chat_bytes() const { return context_tokens() * kChatBytesPerToken; }
  // The longest answer to a request that sets no limit.
  [[nodiscard]] uint32_t usual_new_tokens() const { return usual_new_tokens_; }
  // What a server may hold for its clients' images.
  [[nodiscard]] uint64_t image_room_bytes() const { return image_room_bytes_; }
  [[nodiscard]] const Plan& plan() const { return planner_.planned().plan; }
  [[nodiscard]] uint64_t budget_bytes() const { return planner_.budget().bytes(); }
  [[nodiscard]] const GpuSet& gpus() const { return planner_.gpus(); }
  // Null unless it serves with any.
  [[nodiscard]] SideModels* side_models() const { return side_models_.get(); }

 private:
  friend class SideModels;

  // Token ids need a tokenizer only to show the answer as text, and can do without.
  void use_tokenizer(const Request& request, const std::function<void()>& use);
  [[nodiscard]] Sizing sizing_with_tokenizer(const Request& request);
  [[nodiscard]] const GenerationSettings& settings_of(const Request& request) const;
  // Counts the request's rules and beams.
  void make_room_for(const Request& request, PlanRequest& plan_request);
  // Counts the images, and decodes them.
  void make_room_for(const InputImages& images, PlanRequest& plan_request);
  void make_room_for_clients_images(PlanRequest& plan_request);
  void load(PlanRequest plan_request, const Request& request);
  // For a server: the same request with the vision tower, if there is one and room for it.
  [[nodiscard]] PlanRequest with_tower(PlanRequest text_request);

  ModelOptions options_;
  Reporter& reporter_;
  Planner planner_;
  std::shared_ptr<SideModels> side_models_;  // Opened first, so that no fault of theirs waits for a download.
  OpenedModel opened_;
  PromptEncoder encoder_;
  std::vector<std::shared_ptr<PromptEncoder>> adapter_encoders_;  // By adapter. Null where that one serves.
  bool makes_text_ = true;
  uint32_t beam_slots_ = 1;
  uint64_t image_room_bytes_ = 0;
  uint32_t usual_new_tokens_ = UINT32_MAX;
  std::optional<LoadedEngine> engine_;
};

}  // namespace snug
