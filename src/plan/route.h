#pragma once

#include <vector>

#include "plan/gpu_plan.h"

namespace snug {

// By stage, then operation: where it runs.
using Route = std::vector<std::vector<Site>>;
// If it `streams`, matrices that no GPU holds are sent to the plan's stream_site.
Route make_route(const ModelDescription& model, const GpuPlan& plan, bool streams);

}  // namespace snug
