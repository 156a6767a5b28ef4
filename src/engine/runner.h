#pragma once

#include <span>
#include <vector>

#include "backend/cpu/executor.h"
#include "engine/dispatcher.h"
#include "engine/sampling/sampler.h"
#include "engine/state/sequence.h"
#include "engine/tower.h"
#include "engine/weights/weight_store.h"

namespace snug {

// One sequence's next tokens.
struct Step {
  Sequence* sequence;
  std::span<const TokenId> tokens;
  uint32_t logit_rows = 0;                  // How many of the last tokens need logits.
  bool publishes = false;                   // See Sequence::append().
  std::optional<uint32_t> chosen_by;        // See Segment. Only if the runner can run ahead.
  uint32_t second_text_start = UINT32_MAX;  // See Segment.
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
  [[nodiscard]] Sampler& sampler() { return sampler_; }
  [[nodiscard]] std::span<PagePool> pools() { return pools_; }
  [[nodiscard]] gpu::PageTraffic page_traffic() const { return dispatcher_.page_traffic(); }
  [[nodiscard]] uint32_t short_tokens() const { return model_.short_tokens; }
  [[nodiscard]] Sequence new_sequence() { return {pools_, plan_.context_tokens, model_.short_tokens}; }

  // One pass over a ragged batch of different sequences, for which there must be room: see
  // Sequence::make_room(). Allocates nothing. If it throws, the sequences' tokens are as they were, or
  // gone where the state is recurrent.
  // A pass of the draft takes one token of each, and leaves state that must be rolled back.
  // A GPU may still be at work when it returns, and answers the `queries` as part of the pass: see Pass.
  PassId forward(std::span<const Step> steps, std::span<const Query> queries = {}, Part part = Part::decoder);
  // Once for each logit row at the most. Throws if the pass has failed, or if a score or choice is not
  // finite. It is for the last pass or, if the runner can run ahead and the query came with the pass, the one
  // before.
  Result result(PassId pass, size_t row, const Query& query);
  // See Backend::answer_late().
  [[nodiscard]] bool answer_late(PassId pass, std::span<const Query> queries) {
    return finisher_ != nullptr && finisher_->answer_late(pass, queries);
  }
  // The results of so many of the last passes can still be had, for queries that came with them.
  [[nodiscard]] uint32_t most_passes() const { return dispatcher_.most_passes(); }
  // The first results of the last pass, where those are in RAM, as a pooling model's always are.
  [[nodiscard]] Rows outputs(size_t rows) const;
  [[nodiscard]] bool can_run_ahead(Part part = Part::decoder) const {
    return dispatcher_.can_run_ahead(part);
  }
  [[nodiscard]] PassId last_pass() const { return last_pass_; }
  // In all its passes so far.
  [[nodiscard]] uint64_t row_count() const { return row_count_; }
  // For a model with an encoder: starts each sequence afresh, from a whole prompt.
  void encode(std::span<const Step> steps);
  // For a model with a vision tower. A pass may have tokens of no image but the one that it has read.
  [[nodiscard]] const Tower& tower() const { return *tower_; }
  // See Tower::advance().
  void read_image(const Image& image, AdapterId adapter = 0);

 private:
  Backend* dispatch(Part part, std::span<const Query> queries);

  const ModelDescription& model_;
  const ModelPlan& plan_;
  Arena arena_;
  WeightStore weights_;
  HostValues values_;
  cpu::Executor executor_;
  Dispatcher dispatcher_;
  Sampler sampler_;
  std::vector<PagePool> pools_;
  std::vector<Segment> segments_;
  PassId last_pass_ = 0;
  uint64_t row_count_ = 0;
  Part last_part_ = Part::decoder;
  Backend* finisher_ = nullptr;  // Of the last pass that gave logits. Null if they are in RAM.
  std::optional<Tower> tower_;
};

}  // namespace snug
