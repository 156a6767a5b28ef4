#include "plan/team_speed.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/distinct_weights.h"
#include "graph/shard.h"
#include "plan/team_plan.h"

namespace snug {
namespace {

// What one exchange takes, however small: two launches, and a signal that crosses the link.
constexpr double kNvlinkSeconds = 6e-6;
constexpr double kPeerSeconds = 10e-6;
constexpr double kThroughRamSeconds = 15e-6;
constexpr double kLeastNvlinkBytesPerSecond = 75e9;
constexpr double kOperationsPerByte = 120;  // Tensor cores keep about this pace with their memory.
// Estimates are rough, and layers in order need nothing of the links.
constexpr double kLeastGain = 1.1;

// Of the matrices that a decoder's pass reads.
struct Reading {
  double bytes = 0;
  double row_operations = 0;
};

Reading reading_of(const ModelDescription& model, const GpuCosts& costs, uint32_t rows) {
  const std::vector<uint64_t> bytes = costs.bytes_by_weight(model);
  Reading reading;
  for (WeightId id = 0; id < model.weights.size(); id = next_past_experts(model, id)) {
    const Weight& weight = model.weights[id];
    if (weight.role != WeightRole::matrix || weight.in_encoder || weight.is_copy) continue;
    // A layer's experts are all counted under the first.
    reading.bytes += static_cast<double>(bytes[id]) * model.chance_of_use(weight, rows);
    reading.row_operations += 2.0 * weight.outputs * weight.inputs *
                              (weight.mixture ? model.mixtures[*weight.mixture].routing.chosen : 1);
  }
  return reading;
}

}  // namespace

bool may_pay(const ModelDescription& model, const GpuRequest& request, std::span<const Site> sites) {
  return reading_of(model, *request.costs, 1).bytes / request.gpus[sites[0]].vram_bytes_per_second >
         2 * kNvlinkSeconds * static_cast<double>(model.stages.size());
}

void estimate_rates(const ModelDescription& model, const GpuRequest& request, GpuPlan& plan) {
  Team& team = plan.team;
  const std::vector<Site> sites = sites_of(team);
  double slowest_seconds = 0;
  double link_bytes_per_second = 1e18;
  double exchanges = 0;
  double row_bytes = 0;
  std::set<std::pair<uint64_t, double>> seen;
  for (const Site site : sites) {
    const GpuBudget& gpu = request.gpus[site];
    link_bytes_per_second = std::min(
        link_bytes_per_second, team.has_peer_access ? gpu.peer_bytes_per_second : gpu.link_bytes_per_second);
    // A shard is slow to make, and most members are alike.
    if (!seen.emplace(plan.gpus[site].weight_bytes, gpu.vram_bytes_per_second).second) continue;
    const ModelDescription shard = shard_at(model, team, site);
    slowest_seconds =
        std::max(slowest_seconds, reading_of(shard, *plan.costs, 1).bytes / gpu.vram_bytes_per_second);
    if (site != sites[0]) continue;
    for_each_exchange(shard, [&](size_t stage, uint64_t floats) {
      if (stage < model.encoder_stages.size() || stage >= model.first_draft_stage()) return;
      exchanges += 1;
      row_bytes += static_cast<double>(floats * sizeof(float));
    });
  }
  team.vram_bytes_per_second = reading_of(model, *plan.costs, 1).bytes / slowest_seconds;
  team.pass_seconds = exchanges * (!team.has_peer_access                                 ? kThroughRamSeconds
                                   : link_bytes_per_second >= kLeastNvlinkBytesPerSecond ? kNvlinkSeconds
                                                                                         : kPeerSeconds);
  team.row_seconds = row_bytes / link_bytes_per_second;
}

double team_bytes_per_second(const ModelPlan& plan, double peak_share) {
  const Team& team = plan.gpu.team;
  const auto bytes = static_cast<double>(plan.gpu_bytes_per_pass);
  return bytes / (bytes / (team.vram_bytes_per_second * peak_share / kSustainedShare) + team.pass_seconds +
                  team.row_seconds);
}

bool beats_layers_in_order(const ModelDescription& model, const GpuRequest& request, const GpuPlan& plan) {
  const Workload& workload = plan.workload;
  const std::vector<Site> sites = sites_of(plan.team);
  const GpuBudget& gpu = request.gpus[sites[0]];
  const double flops = kOperationsPerByte * gpu.vram_bytes_per_second;
  // For so many sequences, from their prompts to their last tokens.
  const auto seconds = [&](uint32_t sequences, double speed_up, double pass_seconds, double row_seconds) {
    const Reading reading = reading_of(model, *plan.costs, sequences);
    const double rows = static_cast<double>(sequences) * (workload.prompt_tokens + workload.new_tokens);
    return (1.0 + workload.new_tokens) *
               (reading.bytes / gpu.vram_bytes_per_second / speed_up + pass_seconds) +
           rows * (reading.row_operations / flops / speed_up + row_seconds);
  };
  const Team& team = plan.team;
  const auto gain = [&](uint32_t sequences) {
    // In order, each GPU is busy with a lot of its own.
    return seconds(static_cast<uint32_t>(ceil_div(sequences, sites.size())), 1, 0, 0) /
           seconds(sequences, team.vram_bytes_per_second / gpu.vram_bytes_per_second, team.pass_seconds,
                   team.row_seconds);
  };
  return std::sqrt(gain(1) * gain(workload.concurrency)) > kLeastGain;
}

}  // namespace snug
