#pragma once

#include "api/planning/budget.h"
#include "api/planning/gpu_set.h"
#include "api/planning/sizing.h"
#include "plan/speculation.h"

namespace snug {

// Settles one model's plan with this machine: its free RAM, its GPUs, and what their drivers turn out to
// take. Borrows its arguments.
class Planner {
 public:
  Planner(const ModelOptions& options, Reporter& reporter);

  // Says what speed to expect once the weights have come.
  void announce_download(const ModelDescription& model, uint64_t bytes);
  // Once they have: looks at the machine again.
  void look_at_machine(const ModelDescription& model);
  // With all that is known so far. Borrows the model.
  [[nodiscard]] Sizing sizing_for(const ModelDescription& model) const;

  // For a side model, which gets only a share of the process's budget.
  void take_share(uint64_t bytes) { budget_ = Budget(bytes, {.free_bytes = bytes}); }
  // For the first model: how much of what its requests hold is the side models'.
  void count_side_models(uint64_t bytes) { side_bytes_ = bytes; }

  // Refuses a request that cannot fit. May give up the GPUs.
  void require_room(PlanRequest request);
  // Plans until the GPUs have started and have nothing more to teach, and tells the user the result. The
  // request gets what was learnt.
  SpeculativePlan& settle(PlanRequest& request);

  [[nodiscard]] const SpeculativePlan& planned() const { return planned_; }
  [[nodiscard]] const Budget& budget() const { return budget_; }
  [[nodiscard]] GpuSet& gpus() { return gpus_; }
  [[nodiscard]] const GpuSet& gpus() const { return gpus_; }

 private:
  const ModelOptions& options_;
  Reporter& reporter_;
  uint32_t threads_;
  bool has_downloaded_ = false;
  uint64_t side_bytes_ = 0;
  Budget budget_;
  SpeculativePlan planned_;  // The GPUs may borrow its description.
  GpuSet gpus_;
};

}  // namespace snug
