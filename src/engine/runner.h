#pragma once

#include <span>
#include <vector>

#include "engine/dispatcher.h"
#include "engine/state/sequence.h"
#include "engine/weights/weight_store.h"

namespace snug {

// One sequence's next tokens.
struct Step {
  Sequence* sequence;
  std::span<const TokenId> tokens;
  uint32_t logit_rows = 0;  // How many of the last tokens need logits.
  bool publishes = false;   // See Sequence::append().
};

// A model in memory, laid out by its plan. Borrows all its arguments but the files.
class Runner {
 public:
  // `gpus` is by site, and null for one that is not used. They have rehearsed, and are loaded here.
  Runner(const ModelDescription& model, const ModelPlan& plan, WeightFiles files, cpu::Device& device,
         Reporter& reporter, std::span<gpu::Accelerator* const> gpus = {});

  [[nodiscard]] const ModelDescription& model() const { return model_; }
  [[nodiscard]] const ModelPlan& plan() const { return plan_; }
  [[nodiscard]] WeightStore& weights() { return weights_; }
  [[nodiscard]] std::span<PagePool> pools() { return pools_; }
  [[nodiscard]] uint32_t short_tokens() const { return model_.short_tokens; }
  [[nodiscard]] Sequence new_sequence() { return {pools_, plan_.context_tokens, model_.short_tokens}; }

  // One pass over a ragged batch of different sequences, for which there must be room: see
  // Sequence::make_room(). Allocates nothing. If it throws, the sequences' tokens are as they were, or
  // gone where the state is recurrent.
  // A pass of the draft takes one token of each, and leaves state that must be rolled back.
  Logits forward(std::span<const Step> steps, Part part = Part::decoder);
  // For a model with an encoder: starts each sequence afresh, from a whole prompt.
  void encode(std::span<const Step> steps);

 private:
  const ModelDescription& model_;
  const ModelPlan& plan_;
  Arena arena_;
  WeightStore weights_;
  cpu::Executor executor_;
  Dispatcher dispatcher_;
  std::vector<PagePool> pools_;
  std::vector<Segment> segments_;
};

}  // namespace snug
