#pragma once

#include <functional>
#include <optional>

#include "plan/gpu_plan.h"

namespace snug {

// Plans for GPUs that do all the products although they cannot hold all the weights. Borrows its arguments.
class TieredPlanner {
 public:
  // Gives a plan with buffers for passes of so many rows, and nothing placed.
  using Buffers = std::function<GpuPlan(uint32_t rows)>;

  TieredPlanner(const ModelDescription& model, const Workload& workload, const GpuRequest& request,
                std::vector<uint64_t> bytes_by_weight, Buffers with_buffers);

  // Empty if the budgets are too small even so. It then sets what one GPU would need.
  [[nodiscard]] std::optional<GpuPlan> best(uint64_t& least_vram_bytes) const;

 private:
  // Gives every stage to one of the GPUs that may be used, in proportion to their room.
  void share_out(const std::vector<bool>& may_use, GpuPlan& plan) const;
  [[nodiscard]] GpuPlan with_tiers(const std::vector<bool>& may_use, GpuPlan plan) const;

  const ModelDescription& model_;
  const Workload& workload_;
  const GpuRequest& request_;
  std::vector<uint64_t> bytes_by_weight_;
  Buffers with_buffers_;
};

// Whether the processor does only what it would with any amount of VRAM.
bool leaves_nothing_out(const ModelDescription& model, const std::vector<uint64_t>& bytes_by_weight,
                        const GpuPlan& plan);

}  // namespace snug
