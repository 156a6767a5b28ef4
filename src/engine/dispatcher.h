#pragma once

#include <span>
#include <vector>

#include "backend/accelerator.h"
#include "plan/plan.h"

namespace snug {

// Gives the runs of a pass to their back ends, and keeps the disk reading ahead of them. Borrows all its
// arguments.
class Dispatcher {
 public:
  // `gpus` is by site, and null for one that is not used.
  Dispatcher(const ModelDescription& model, const ModelPlan& plan, Backend& host, HostValues& values,
             std::span<gpu::Accelerator* const> gpus, WeightSource& weights);

  // Within the plan's pass_rows and logit_rows. Returns the GPU that has the results, or null if the logits
  // are in RAM. Allocates nothing.
  Backend* run(const Pass& pass);
  // Call it before each pass. True if what has been read ahead was for other adapters than this one's.
  [[nodiscard]] bool note_adapters(const Pass& pass);
  // Whether one GPU does all of such a pass, and so can feed its choices to the next.
  [[nodiscard]] bool can_run_ahead(Part part = Part::decoder) const;
  // How many decoder passes are worth having under way at once.
  [[nodiscard]] uint32_t most_passes() const { return most_passes_; }
  // Of all the GPUs.
  [[nodiscard]] gpu::PageTraffic page_traffic() const;

 private:
  // From one operation on, up to the end of the part or, if it `stops_early`, the last attention.
  void prefetch(OperationId first, size_t end_stage, bool stops_early);
  void prefetch(const Adapt& action, bool is_narrow);
  [[nodiscard]] bool pauses_prefetching(OperationId id) const;

  const ModelDescription& model_;
  const ModelPlan& plan_;
  Backend& host_;
  HostValues& values_;
  std::span<gpu::Accelerator* const> gpus_;
  std::vector<Backend*> used_;
  WeightSource& weights_;
  Programs programs_;
  OperationId last_stateful_;
  uint32_t most_passes_ = 1;
  bool streams_adapters_ = false;
  // If so, in order: those of the pass, of its logit rows, and of the pass before.
  std::vector<AdapterId> adapters_, narrow_adapters_, last_adapters_;
};

}  // namespace snug
