#pragma once

#include <optional>
#include <string>

#include "plan/gpu_plan.h"

// Plans for tensor parallelism: see graph/shard.h. A team holds all of the model and its state in VRAM. Pure.
namespace snug {

inline constexpr uint32_t kMostTeamSize = 32;

// A team of the size that was asked for, or else of all the GPUs if that is expected to beat layers in order.
// If the one that was asked for cannot be had, the plan uses no GPU. Empty for layers in order.
std::optional<GpuPlan> plan_team(const ModelDescription& model, const Workload& workload,
                                 const GpuRequest& request);

// Why there can be no team of that size, or of all the GPUs. Empty if there can.
std::string why_no_team(const ModelDescription& model, const Workload& workload, const GpuRequest& request);

// The first leads.
std::vector<Site> sites_of(const Team& team);
// One member's description, and then its plan, which is that of a lone GPU.
ModelDescription shard_at(const ModelDescription& model, const Team& team, Site site);
GpuPlan member_plan(const ModelDescription& shard, GpuPlan team_plan, Site site);

}  // namespace snug
