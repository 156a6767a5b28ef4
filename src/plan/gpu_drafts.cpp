#include "plan/gpu_drafts.h"

#include <algorithm>
#include <array>

#include "plan/copy_bits.h"

namespace snug {
namespace {

// The first model has paid for the context, but a draft has graphs of its own.
constexpr uint64_t kDraftDriverBytes = 32 * kMiB;

bool is_all_on_gpus(const ModelDescription& model, const GpuPlan& plan) {
  return plan.is_used() && !plan.overflows(model) &&
         std::ranges::all_of(plan.state_sites, [](const std::vector<Site>& sites) {
           return std::ranges::count(sites, kHost) == 0;
         });
}

}  // namespace

bool is_in_reach(const GpuPlan& plan, Tier tier) {
  return tier == Tier::vram || (tier != Tier::disk && plan.may_pin);
}

std::shared_ptr<const ModelDescription> SelfDrafts::next() {
  const std::array encodings = {&kQ40, &kQ50, &kQ60, &kQ80};
  if (count_++ == 0) {
    if (costs_.share_with_top_bytes(model_) < 0.5) return next();
    return std::make_shared<const ModelDescription>(with_top_bytes_draft(model_));
  }
  if (count_ - 2 >= encodings.size()) return nullptr;
  const std::vector<MatrixCopy> copies = even_copies(model_, *encodings[count_ - 2]);
  return copies.empty() ? nullptr : std::make_shared<const ModelDescription>(with_draft_copy(model_, copies));
}

bool is_rounded_on_gpu(const ModelDescription& model, const GpuPlan& plan, DraftMatrix matrix) {
  return model.weights[matrix.in_draft].encoding != model.weights[matrix.original].encoding &&
         is_in_reach(plan, plan.tier_of(matrix.original));
}

bool runs_self_draft(const ModelDescription& model, const GpuPlan& plan) {
  if (!is_all_on_gpus(model, plan) || !plan.expert_tiers.empty()) return false;
  if (plan.team.is_used() && !model.drafts_from_top_bytes) return false;
  return std::ranges::all_of(matrices_of_draft(model), [&](DraftMatrix matrix) {
    if (matrix.in_draft == matrix.original) return is_in_reach(plan, plan.tier_of(matrix.original));
    // Only floats can be rounded as they come from the file.
    const bool can_make =
        is_rounded_on_gpu(model, plan, matrix) || !is_requantised(model.weights[matrix.in_draft]);
    return can_make && plan.site_of(matrix.in_draft) == plan.site_of(matrix.original) &&
           plan.tier_of(matrix.in_draft) == Tier::vram;
  });
}

void place_draft_model(PlanRequest& request) {
  const std::vector<GpuBudget>& gpus = request.gpus.gpus;
  const ModelDemand& draft = request.models[1];
  GpuRequest alone{.gpus = gpus,
                   .overflow = Overflow::cpu,
                   .costs = gpus.empty() ? nullptr : request.gpus.costs->for_draft(*draft.model),
                   .swap_bytes = 0,
                   .team_size = 1};
  if (!alone.costs) return;
  const auto site = static_cast<size_t>(std::ranges::max_element(gpus, {}, &GpuBudget::bytes) - gpus.begin());
  for (size_t other = 0; other < gpus.size(); ++other)
    alone.gpus[other].bytes = other == site ? gpus[site].bytes : 0;
  GpuPlan placed = plan_gpus(*draft.model, draft.workload, alone, request.threads);
  if (!is_all_on_gpus(*draft.model, placed) || placed.is_tiered() || placed.mapped_bytes() > 0) return;
  GpuShare& share = placed.gpus[site];
  share.context_bytes = std::min(share.context_bytes - gpus[site].unforeseen_bytes, kDraftDriverBytes);

  GpuRequest rest = request.gpus;
  rest.gpus[site].unforeseen_bytes += share.planned_bytes();
  const ModelDemand& first = request.models[0];
  const GpuPlan beside = plan_gpus(*first.model, first.workload, rest, request.threads);
  if (!is_all_on_gpus(*first.model, beside) || !beside.gpus[site].is_used()) return;
  request.gpus = std::move(rest);
  request.draft_gpu = std::move(placed);
}

void count_draft_model(Plan& plan) {
  const std::vector<GpuShare>& drafts = plan.models[1].gpu.gpus;
  for (size_t site = 0; site < drafts.size(); ++site) {
    GpuShare& share = plan.models[0].gpu.gpus[site];
    share.draft_bytes = drafts[site].planned_bytes();
    share.context_bytes -= std::min(share.context_bytes, share.draft_bytes);
  }
}

}  // namespace snug
