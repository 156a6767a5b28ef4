#pragma once

#include "api/planning/sizing.h"

// A server's size where GPUs hold the whole model and sample for themselves. Further sequences then cost
// little but memory, so the defaults follow from the VRAM that is there.
namespace snug {

// The largest KV pool, of `least` to `most` tokens, that takes nothing from the weights or from the length of
// a pass. Empty for other devices, or if it would be short of a usual context.
std::optional<uint32_t> pool_for_gpus(const Sizing& sizing, uint32_t least, uint32_t most,
                                      const std::function<PlanRequest(uint32_t pool)>& request_for,
                                      uint64_t budget_bytes);

// Gives the request those GPUs. If they turn out to hold less than the ones that it was sized for, its pool
// gives way before its weights do.
void change_gpus(PlanRequest& request, GpuRequest gpus, Speculate speculate, uint64_t budget_bytes);

// Raises `options.concurrency` as far as there is room. `request` sizes the server for those options as they
// then stand.
void raise_concurrency(ModelOptions& options, const std::function<PlanRequest()>& request,
                       uint64_t budget_bytes);

}  // namespace snug
