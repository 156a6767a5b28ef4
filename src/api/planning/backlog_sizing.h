#pragma once

#include <functional>

#include "api/planning/sizing.h"

namespace snug {

// Sizes a Service for `sizing.options.backlog`: its context, concurrency, pool and passes. Where weights
// stream, the budget goes to the pool rather than to them, since a read then serves more sequences.
// `request_for` gives all that is needed for a workload, but for the backlog's `bytes_each`.
PlanRequest size_for_backlog(const Sizing& sizing,
                             const std::function<PlanRequest(const Workload&)>& request_for,
                             uint64_t budget_bytes);

}  // namespace snug
