#pragma once

#include <string>

#include "backend/driver.h"

// What start-up does about tensor parallelism.
namespace snug {

// Tells each budget how well its GPU reaches the others. Both lists are by site.
void note_peers(std::span<const gpu::FoundGpu> found, std::span<GpuBudget> budgets);

// Why a team that was asked for is not in the plan, and what to do. Empty if it is, or if none was.
std::string why_tp_is_refused(const ModelDescription& model, const Workload& workload, GpuRequest request,
                              const GpuPlan& plan, std::optional<uint32_t> tp);

// How several GPUs share the work, and why. Empty unless snug's own kernels have several.
std::string describe_split(const ModelDescription& model, const GpuRequest& request, const GpuPlan& plan);

}  // namespace snug
