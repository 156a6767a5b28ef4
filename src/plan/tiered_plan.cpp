#include "plan/tiered_plan.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/distinct_weights.h"
#include "plan/gpu_placement.h"

namespace snug {
namespace {

// Every pass of a prompt moves all the missing weights, so few long ones pay.
constexpr uint32_t kMostPassRows = 2048;
// Scratch displaces weights, and may take one part in so many of their room.
constexpr uint64_t kScratchShare = 12;
constexpr uint64_t kAmpleBytes = uint64_t{1} << 60;

bool exceeds_budget(const GpuShare& share) { return share.planned_bytes() > share.budget_bytes; }

uint64_t room_of(const GpuShare& share) {
  return share.budget_bytes - std::min(share.budget_bytes, share.context_bytes + share.scratch_bytes);
}

// Weights and layers of state.
size_t count_on_host(const GpuPlan& plan) {
  auto count = static_cast<size_t>(std::ranges::count(plan.weight_sites, kHost));
  for (const std::vector<Site>& layers : plan.state_sites) count += std::ranges::count(layers, kHost);
  return count;
}

}  // namespace

TieredPlanner::TieredPlanner(const ModelDescription& model, const Workload& workload,
                             const GpuRequest& request, std::vector<uint64_t> bytes_by_weight,
                             Buffers with_buffers)
    : model_(model),
      workload_(workload),
      request_(request),
      bytes_by_weight_(std::move(bytes_by_weight)),
      with_buffers_(std::move(with_buffers)) {
  // A table is the first to leave VRAM, so it is no reason to give its GPU fewer layers.
  for (WeightId id = 0; id < model.weights.size(); id = next_past_experts(model, id)) {
    if (model.weights[id].role == WeightRole::table)
      bytes_by_weight_[id] = std::min<uint64_t>(bytes_by_weight_[id], 1);
  }
}

void TieredPlanner::share_out(const std::vector<bool>& may_use, GpuPlan& plan) const {
  std::vector<uint64_t> room_bytes(may_use.size());
  const auto place = [&] {
    place_on_gpus(model_, bytes_by_weight_, room_bytes, ExpertPlace::with_their_stages, plan);
  };
  const auto first = static_cast<size_t>(std::find(may_use.begin(), may_use.end(), true) - may_use.begin());
  room_bytes[first] = kAmpleBytes;
  place();
  if (std::count(may_use.begin(), may_use.end(), true) == 1) return;
  const size_t fewest_on_host = count_on_host(plan);
  const auto all_bytes = static_cast<double>(plan.gpus[first].weight_bytes + plan.gpus[first].state_bytes);
  std::vector<double> rooms(may_use.size());
  for (size_t gpu = 0; gpu < rooms.size(); ++gpu)
    rooms[gpu] = may_use[gpu] ? static_cast<double>(room_of(plan.gpus[gpu]) + 1) : 0;
  const double scale = all_bytes / std::accumulate(rooms.begin(), rooms.end(), 0.0);
  // Stages go whole, so each GPU needs some slack.
  double slack = 0.01;
  do {
    for (size_t gpu = 0; gpu < rooms.size(); ++gpu)
      room_bytes[gpu] = static_cast<uint64_t>(rooms[gpu] * scale * (1 + slack));
    place();
    slack *= 1.5;
  } while (count_on_host(plan) > fewest_on_host);
}

GpuPlan TieredPlanner::with_tiers(const std::vector<bool>& may_use, GpuPlan plan) const {
  share_out(may_use, plan);
  for (GpuShare& share : plan.gpus) {
    if (share.weight_bytes + share.state_bytes == 0) share = {share.budget_bytes};
  }
  plan.costs->add_tiers(model_, request_, plan);
  return plan;
}

std::optional<GpuPlan> TieredPlanner::best(uint64_t& least_vram_bytes) const {
  const uint32_t fewest_rows = workload_.fewest_pass_rows(model_);
  const uint64_t fixed_scratch_bytes = with_buffers_(fewest_rows).gpus[0].scratch_bytes;
  std::vector<size_t> by_size(request_.gpus.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::ranges::stable_sort(by_size, {}, [&](size_t gpu) { return request_.gpus[gpu].bytes; });
  std::vector<bool> may_use(by_size.size(), true);
  // A GPU that is too small for its buffers is left out.
  for (const size_t smallest : by_size) {
    if (request_.gpus[smallest].bytes == 0 && smallest != by_size.back()) {
      may_use[smallest] = false;
      continue;
    }
    for (uint32_t limit = kMostPassRows, tried_rows = 0; tried_rows != fewest_rows; limit /= 2) {
      const uint32_t rows = limit < kFewestPassRows ? fewest_rows : workload_.pass_rows_within(model_, limit);
      if (rows == std::exchange(tried_rows, rows)) continue;
      GpuPlan plan = with_buffers_(rows);
      const GpuShare& largest = plan.gpus[by_size.back()];
      if (rows > fewest_rows &&
          largest.scratch_bytes > room_of(largest) / kScratchShare + fixed_scratch_bytes)
        continue;
      plan = with_tiers(may_use, std::move(plan));
      if (rows > std::max(kUsualPassRows, fewest_rows) && !plan.exceeds_vram(model_)) continue;
      if (std::ranges::none_of(plan.gpus, exceeds_budget)) return plan;
      least_vram_bytes = plan.gpus[by_size.back()].planned_bytes();
    }
    may_use[smallest] = false;
  }
  return std::nullopt;
}

bool leaves_nothing_out(const ModelDescription& model, const std::vector<uint64_t>& bytes_by_weight,
                        const GpuPlan& plan) {
  GpuPlan ample = plan;
  place_on_gpus(model, bytes_by_weight, {kAmpleBytes}, ExpertPlace::with_their_stages, ample);
  return count_on_host(plan) <= count_on_host(ample);
}

}  // namespace snug
