#pragma once

#include <string>

#include "plan/gpu_plan.h"

// Swap is pinned RAM in which a GPU keeps state that no sequence holds: prefixes that its pools have evicted,
// and sequences that are paused.
namespace snug {

// Where there is swap, an answer's recurrent state is saved this often, so that a pause loses little of it.
inline constexpr uint32_t kTokensPerSnapshot = 512;

// How many pages it adds to the pool of one kind.
uint32_t swap_pages(const StateKind& kind, uint32_t swap_tokens);

// Whether the plan's state could be found again, and would come back faster than it can be computed.
bool gains_by_swapping(const ModelDescription& model, const GpuRequest& request, const GpuPlan& plan);

// For the start-up lines: what the GPUs keep of their state in RAM, swap included. Empty if nothing.
std::string describe_state_in_ram(const GpuPlan& plan);

}  // namespace snug
