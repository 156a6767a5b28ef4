#pragma once

#include <span>

#include "plan/plan.h"

// Weighs tensor parallelism against layers in order, by arithmetic on nominal rates. Nothing is timed.
namespace snug {

// False where even the fewest exchanges would take longer than those GPUs could save. It is quick.
bool may_pay(const ModelDescription& model, const GpuRequest& request, std::span<const Site> sites);

// Fills in those of the plan's team.
void estimate_rates(const ModelDescription& model, const GpuRequest& request, GpuPlan& plan);

// The rate at which a token gets through the weights, exchanges included, if the GPUs keep up that share of
// their peak bandwidth.
double team_bytes_per_second(const ModelPlan& plan, double peak_share);

// For the typical request of its workload. A lone client counts as much as a full server.
bool beats_layers_in_order(const ModelDescription& model, const GpuRequest& request, const GpuPlan& plan);

}  // namespace snug
