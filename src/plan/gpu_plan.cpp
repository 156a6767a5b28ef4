#include "plan/gpu_plan.h"

#include <algorithm>

#include "plan/gpu_placement.h"
#include "plan/speed.h"

namespace snug {
namespace {

constexpr uint32_t kMostGpuPassRows = 2048;
constexpr uint32_t kShortPassRows = 128;  // Still worth having, if the whole model then fits.

class GpuPlanner {
 public:
  GpuPlanner(const ModelDescription& model, const Workload& workload, const GpuRequest& request,
             uint32_t threads)
      : model_(model),
        workload_(workload),
        request_(request),
        largest_(static_cast<Site>(std::ranges::max_element(request.gpus, {}, &GpuBudget::bytes) -
                                   request.gpus.begin())),
        stream_from_rows_(request.overflow == Overflow::stream ? 1 : GpuPlan::kNever) {
    if (request.overflow == Overflow::automatic)
      stream_from_rows_ = rows_worth_streaming(model, typical_rates(request.gpus[largest_], threads));
  }

  [[nodiscard]] GpuPlan best() const {
    for (uint32_t limit = kUsualPassRows; limit >= kShortPassRows; limit /= 2) {
      GpuPlan plan = without_weights(workload_.pass_rows_within(model_, limit), false, kWithStages);
      place(plan, 1, kWithStages);
      if (!plan.overflows(model_)) return finished(spread(std::move(plan)));
    }
    if (!model_.mixtures.empty()) {
      GpuPlan plan = overflowing(ExpertPlace::last);
      if (plan.mixtures_on_host(model_) < model_.mixtures.size()) return finished(std::move(plan));
    }
    return finished(overflowing(ExpertPlace::nowhere));
  }

 private:
  static constexpr ExpertPlace kWithStages = ExpertPlace::with_their_stages;

  // Scratch now displaces weights, which every token needs, so it gets only a small share.
  [[nodiscard]] GpuPlan overflowing(ExpertPlace experts) const {
    const uint32_t fewest_rows = workload_.fewest_pass_rows(model_);
    const uint64_t least_pool_bytes = without_weights(fewest_rows, false, experts).gpus[largest_].pool_bytes;
    for (uint32_t limit = kMostGpuPassRows;; limit /= 2) {
      const uint32_t rows = workload_.pass_rows_within(model_, limit);
      GpuPlan plan = without_weights(rows, rows >= stream_from_rows_, experts);
      const GpuShare& share = plan.gpus[largest_];
      const uint64_t allowed_bytes = share.budget_bytes / (rows > kUsualPassRows ? 48 : 16);
      if (limit > kFewestPassRows &&
          share.scratch_bytes + share.pool_bytes > allowed_bytes + least_pool_bytes)
        continue;
      GpuPlan plain = without_weights(rows, false, experts);
      place(plain, 1, experts);
      if (share.planned_bytes() > share.budget_bytes || !plain.overflows_beyond_experts(model_)) return plain;
      place(plan, 1, experts);
      return plan;
    }
  }

  [[nodiscard]] GpuPlan without_weights(uint32_t rows, bool streams, ExpertPlace experts) const {
    const gpu_costs::Pass pass{rows,    workload_.all_logit_rows(),      request_.trust,
                               streams, experts != ExpertPlace::nowhere, workload_.concurrency};
    const std::vector<gpu_costs::Cells> cells = gpu_costs::lay_out_cells(model_, workload_, rows);
    GpuPlan plan{.refused_stages = request_.refused_stages,
                 .refused_mixtures = request_.refused_mixtures,
                 .holds_copy = request_.holds_copy,
                 .workload = workload_,
                 .pass_rows = rows,
                 .trust = request_.trust,
                 .cells = cells,
                 .scratch = gpu_costs::scratch_for(model_, cells, pass),
                 .staging_bytes = gpu_costs::staging_bytes(model_, cells, rows)};
    // On a software device, the driver's own staging buffer is in the same memory.
    const uint64_t read_bytes = std::min(plan.staging_bytes, plan.scratch.value_bytes);
    for (const GpuBudget& gpu : request_.gpus) {
      plan.gpus.push_back(
          {.budget_bytes = gpu.bytes,
           .scratch_bytes = plan.scratch.total_bytes(),
           .pool_bytes = gpu_costs::pool_bytes(model_, cells, pass, gpu.api, gpu.kind) +
                         (gpu.kind == GpuKind::software ? read_bytes : 0),
           .context_bytes = gpu_costs::context_bytes(gpu.api, gpu.kind) + gpu.unforeseen_bytes});
    }
    if (!streams) return plan;
    plan.stream_from_rows = stream_from_rows_;
    plan.stream_site = largest_;
    plan.stream_buffer_bytes =
        gpu_costs::aligned(std::min(plan.staging_bytes, request_.gpus[largest_].bytes / 64));
    for (const Weight& weight : model_.weights) {
      if (weight.role != WeightRole::matrix || weight.mixture || weight.is_copy) continue;
      // Its bias passes through the buffer too.
      plan.stream_buffer_bytes =
          std::max({plan.stream_buffer_bytes, gpu_costs::aligned(weight.outputs * sizeof(float)),
                    gpu_costs::smallest_upload_bytes(weight, gpu_costs::streamed_form(weight, false))});
    }
    plan.gpus[largest_].scratch_bytes += plan.stream_buffer_bytes;
    return plan;
  }

  // Into this fraction of each GPU's room.
  void place(GpuPlan& plan, double fraction, ExpertPlace experts) const {
    std::vector<uint64_t> room_bytes;
    for (const GpuShare& share : plan.gpus) {
      const uint64_t fixed_bytes = share.scratch_bytes + share.pool_bytes + share.context_bytes;
      const uint64_t room = share.budget_bytes - std::min(share.budget_bytes, fixed_bytes);
      room_bytes.push_back(std::min(room, static_cast<uint64_t>(static_cast<double>(room) * fraction)));
    }
    place_on_gpus(model_, room_bytes, experts, plan);
  }

  // Where there is room to spare, each GPU is left the same fraction of it.
  [[nodiscard]] GpuPlan spread(GpuPlan plan) const {
    const auto is_a_last_resort = [](const GpuBudget& gpu) {
      return gpu.kind == GpuKind::integrated && gpu.bytes > 0;
    };
    if (plan.gpus.size() == 1 || std::ranges::any_of(request_.gpus, is_a_last_resort)) return plan;
    const auto left_over = [](const GpuPlan& placed) {
      return std::pair(std::ranges::count(placed.weight_sites, kHost),
                       std::ranges::count(placed.stage_sites, kHost));
    };
    double enough = 1;
    double too_little = 0;
    GpuPlan trial = plan;
    for (int step = 0; step < 40 && enough > too_little * 1.002; ++step) {
      const double fraction = (enough + too_little) / 2;
      place(trial, fraction, kWithStages);
      if (left_over(trial) == left_over(plan) && !trial.overflows(model_)) {
        enough = fraction;
        plan = trial;
      } else {
        too_little = fraction;
      }
    }
    return plan;
  }

  [[nodiscard]] static GpuPlan finished(GpuPlan plan) {
    for (size_t gpu = 0; gpu < plan.gpus.size(); ++gpu) {
      GpuShare& share = plan.gpus[gpu];
      if (share.weight_bytes + share.state_bytes == 0 && static_cast<Site>(gpu) != plan.stream_site)
        share = {share.budget_bytes};
    }
    return std::ranges::any_of(plan.gpus, &GpuShare::is_used) ? plan : GpuPlan{plan.gpus};
  }

  const ModelDescription& model_;
  const Workload& workload_;
  const GpuRequest& request_;
  Site largest_;
  uint32_t stream_from_rows_;
};

// An operation goes to its weights or state. One that has neither follows its inputs, if they are together.
Site site_of(const ModelDescription& model, const Operation& operation, const GpuPlan& plan, Site home,
             const std::vector<Site>& value_sites, bool streams) {
  const Operation::Action& action = operation.action;
  if (const auto* const lookup = std::get_if<Lookup>(&action)) return plan.site_of(lookup->table);
  if (const auto* const norm = std::get_if<Norm>(&action)) return plan.site_of(norm->scale);
  if (const auto* const write = std::get_if<KvWrite>(&action)) return plan.site_of(write->state);
  if (const auto* const attend = std::get_if<Attend>(&action)) return plan.site_of(attend->state);
  if (const auto* const convolve = std::get_if<Convolve>(&action)) return plan.site_of(convolve->state);
  if (const auto* const rule = std::get_if<DeltaRule>(&action)) return plan.site_of(rule->state);
  if (const auto* const by_head = std::get_if<LinearByHead>(&action)) return plan.site_of(by_head->weight);
  if (const auto* const experts_of = std::get_if<MixtureOfExperts>(&action))
    return plan.site_of(model.mixtures[experts_of->mixture]);
  if (const auto* const linear = std::get_if<Linear>(&action)) {
    const Site site = plan.site_of(linear->weight);
    const bool stays = linear->weight == plan.sliced_head || model.weights[linear->weight].is_copy;
    return site == kHost && streams && !stays ? plan.stream_site : site;
  }
  const Site first = value_sites[operation.inputs.front().id];
  return first == value_sites[operation.inputs.back().id] ? first : home;
}

}  // namespace

uint32_t GpuPlan::layers_on_host(const ModelDescription& model, uint32_t kind) const {
  return is_used() ? static_cast<uint32_t>(std::ranges::count(state_sites[kind], kHost))
                   : model.states[kind].layer_count;
}

uint32_t GpuPlan::lines_on_host(const ModelDescription& model, WeightId weight) const {
  uint32_t lines = site_of(weight) == kHost ? model.weights[weight].line_count() : 0;
  for (const GpuShare& share : gpus) lines -= weight == sliced_head ? share.head_rows : 0;
  return lines;
}

size_t GpuPlan::mixtures_on_host(const ModelDescription& model) const {
  return static_cast<size_t>(
      std::ranges::count(model.mixtures, kHost, [&](const Mixture& mixture) { return site_of(mixture); }));
}

bool GpuPlan::overflows(const ModelDescription& model) const {
  return mixtures_on_host(model) > 0 || overflows_beyond_experts(model);
}

bool GpuPlan::overflows_beyond_experts(const ModelDescription& model) const {
  for (WeightId id = 0; id < model.weights.size(); ++id) {
    const Weight& weight = model.weights[id];
    if (weight.role != WeightRole::matrix || weight.mixture || weight.is_copy) continue;
    if (lines_on_host(model, id) > 0) return true;
  }
  return false;
}

GpuPlan plan_gpus(const ModelDescription& model, const Workload& workload, const GpuRequest& request,
                  uint32_t threads) {
  return request.gpus.empty() ? GpuPlan{} : GpuPlanner(model, workload, request, threads).best();
}

Route make_route(const ModelDescription& model, const GpuPlan& plan, bool streams) {
  Route route(model.stage_count());
  for (size_t index = 0; index < route.size(); ++index) {
    const bool is_on_host = !plan.is_used() || plan.refused_stages.contains(index);
    std::vector<Site> value_sites = {index == 0 ? kHost : route[index - 1].back()};
    for (const Operation& operation : model.stage(index).operations()) {
      value_sites.push_back(
          is_on_host ? kHost
                     : site_of(model, operation, plan, plan.stage_sites[index], value_sites, streams));
    }
    route[index].assign(value_sites.begin() + 1, value_sites.end());
  }
  return route;
}

}  // namespace snug
