#pragma once

#include <functional>

#include "api/planning/sizing.h"

namespace snug {

// Enough for the backlog's longest request, up to the model's limit. A small budget gives less.
uint32_t context_for_backlog(const ModelDescription& model, const ModelOptions& options);

// Sizes a Service for `sizing.options.backlog`: its context, concurrency, pool and passes. Where weights
// stream, the budget goes to the pool rather than to them, since a read then serves more sequences.
// `request_for` gives all that is needed for a workload, but for the backlog's `bytes_each`.
PlanRequest size_for_backlog(const Sizing& sizing,
                             const std::function<PlanRequest(const Workload&)>& request_for,
                             uint64_t budget_bytes);

}  // namespace snug
