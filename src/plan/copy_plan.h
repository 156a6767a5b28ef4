#pragma once

#include "plan/speculation.h"

// Plans with a rounded copy of the first model, for the processor and ggml.
namespace snug {

// The request with another description of its first model, which it borrows.
PlanRequest for_copy(PlanRequest request, const ModelDescription& copied, bool on_gpus);
GpuPlan gpu_plan(const PlanRequest& request);

// These two are of the narrowest copy.
bool copy_fits_on_gpus(const PlanRequest& request);
uint64_t smallest_budget_with_copy(const PlanRequest& request);
// With the widest that has room.
std::optional<SpeculativePlan> plan_with_copy(const PlanRequest& request, uint64_t budget_bytes,
                                              bool on_gpus);

}  // namespace snug
