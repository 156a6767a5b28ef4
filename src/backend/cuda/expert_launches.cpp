#include "backend/cuda/expert_launches.h"

#include "backend/cuda/adapted_experts.h"
#include "backend/cuda/costs/expert_layout.h"
#include "backend/cuda/costs/stacks.h"
#include "backend/cuda/expert_cache_launches.h"
#include "backend/cuda/kernels/experts.h"
#include "backend/cuda/row_launches.h"
#include "base/arithmetic.h"
#include "graph/adapted_experts.h"

namespace snug::cuda {
namespace {

// With as many rows for each member, tokens are best shared among the warps of a block.
constexpr uint32_t kCrowdedRows = 16;

// Heads all get every row. Experts get a varying number, so their blocks have room for twice the mean.
Tiling tiling_for(const Launcher& launcher, const Grouping& grouping, uint32_t matrix) {
  const Matrix& shape = launcher.home.held[matrix].planes;
  const auto mean_rows = static_cast<uint32_t>(
      ceil_div(uint64_t{launcher.rows()} * grouping.slots.copies, grouping.slots.members));
  // With few slices, most warps of a split block would be idle.
  if (mean_rows >= kCrowdedRows || shape.slices <= 2)
    return std::min(launcher.tuning.tiling_for(kRowClasses.back()), Tiling::many);
  const Tiling tiling = launcher.tuning.tiling_for(std::min(2 * mean_rows, launcher.rows()));
  // A second tile keeps as many weights in flight as a longer slice would.
  return tiling == Tiling::split_1x8 && shape.slice_steps <= 2 ? Tiling::split_2x8
                                                               : std::min(tiling, Tiling::many);
}

ProductKernel product_for(const Launcher& launcher, const Grouping& grouping, uint32_t matrix) {
  return product_kernel(launcher.home.matrices.all[matrix].form, tiling_for(launcher, grouping, matrix),
                        !launcher.tuning.has_bf16);
}

GroupList list_of(const Launcher& launcher, const Grouping& grouping) {
  uint32_t most_rows = kMostGroupRows;
  for (const uint32_t matrix : grouping.matrices)
    most_rows = std::min(most_rows, product_for(launcher, grouping, matrix).tokens);
  const Slots& slots = grouping.slots;
  const uint64_t pairs = uint64_t{launcher.rows()} * slots.copies;
  // Each member's first group takes one row or more, and each further one follows a full group.
  const uint64_t used = std::min<uint64_t>(pairs, slots.members);
  const uint64_t count =
      std::min(used + (pairs - used) / most_rows, used * ceil_div(launcher.rows(), most_rows));
  return {reinterpret_cast<RowGroup*>(launcher.floats(grouping.list)), static_cast<uint32_t>(count),
          most_rows};
}

Routes routes_of(const Launcher& launcher, const Mixture& mixture, BufferId pairs) {
  return {launcher.row_count(), reinterpret_cast<RoutedPair*>(launcher.floats(pairs)),
          static_cast<uint32_t>(mixture.experts.size()), mixture.routing.chosen};
}

Router router_of(const Launcher& launcher, const Routing& routing, const View& scores) {
  Router router{.scores = launcher.source(scores),
                .scoring = routing.scoring == Routing::Scoring::softmax ? Router::Scoring::softmax
                           : routing.scoring == Routing::Scoring::logistic
                               ? Router::Scoring::logistic
                               : Router::Scoring::root_of_softplus,
                .normalises = routing.normalises ? 1U : 0U,
                .factor = routing.factor,
                .groups = routing.groups,
                .kept_groups = routing.kept_groups};
  if (routing.table) {
    router.table = launcher.vector(routing.table);
    router.tokens = launcher.home.part<uint32_t>(PassLayout::tokens);
    router.last_token = launcher.model.weights[*routing.table].outputs - 1;
  } else {
    router.choice_bias = launcher.vector(routing.choice_bias);
    router.scales = launcher.vector(routing.scales);
  }
  return router;
}

Projection projection_of(const Launcher& launcher, BufferId buffer, std::optional<WeightId> biases,
                         uint32_t bias_stride) {
  return {launcher.floats(buffer), launcher.vector(biases), launcher.width_of(buffer), bias_stride, 1};
}

}  // namespace

void launch(Launcher& launcher, const DispatchStep& step) {
  const Mixture& mixture = launcher.model.mixtures[step.mixture];
  const uint32_t rows = launcher.rows();
  const uint32_t chosen = mixture.routing.chosen;
  const Source x = launcher.source(step.x);
  const DispatchArguments arguments{.routes = routes_of(launcher, mixture, step.pairs),
                                    .router = router_of(launcher, mixture.routing, step.scores),
                                    .chooses = rows == 1 ? 1U : 0U,
                                    // Enough rows fill the GPU by themselves.
                                    .ranks_each = rows < launcher.tuning.multiprocessors ? 1 : chosen,
                                    .weighs_inputs = mixture.weighs_inputs ? 1U : 0U,
                                    .list = list_of(launcher, step.grouping),
                                    .x = x.data,
                                    .x_stride = x.stride,
                                    .width = step.x.width,
                                    .out = launcher.target(step.out)};
  if (rows > 1) launcher.add(choose_experts_kernel(), rows, 1, arguments);
  launcher.add(dispatch_kernel(), rows, chosen / arguments.ranks_each, arguments);
}

void launch(Launcher& launcher, const StageHeadsStep& step) {
  const uint32_t heads = step.grouping.slots.members;
  GroupList list = list_of(launcher, step.grouping);
  list.count /= heads;
  launcher.add(stage_heads_kernel(), launcher.rows(), heads,
               StageHeadsArguments{launcher.row_count(), launcher.source(step.x), launcher.width_of(step.out),
                                   static_cast<uint32_t>(round_up(launcher.rows(), 8)), list,
                                   launcher.target(step.out)});
}

void launch(Launcher& launcher, const GroupedProductStep& step) {
  const FusedMatrix& matrix = launcher.home.matrices.all[step.matrix];
  const Residence::HeldMatrix& held = launcher.home.held[step.matrix];
  const ProductKernel product = product_for(launcher, step.grouping, step.matrix);
  const GroupList list = list_of(launcher, step.grouping);
  const bool is_by_head = launcher.home.lowered.buffers[step.out].slots.members == 0;
  const uint32_t width = launcher.width_of(step.out) / (is_by_head ? matrix.members : 1);
  const ProductArguments arguments{.rows = launcher.row_count(),
                                   .matrix = member_of(matrix, held.planes, 0),
                                   .x = launcher.target(step.x),
                                   .curve = curve_of(step.activation),
                                   .is_gated = matrix.gate_step ? 1U : 0U,
                                   .width = width,
                                   .out = launcher.target(step.out),
                                   .groups = list.groups,
                                   .table = held.table,
                                   .out_columns_each = is_by_head ? width : 0};
  if (is_cached(launcher.home.plan, launcher.model, matrix)) {
    launch_cached(launcher, step, list, product, arguments);
  } else {
    launcher.add(product.kernel, list.count, ceil_div(arguments.matrix.tiles, product.tiles), arguments);
  }
  const std::optional<uint32_t> index = launcher.model.weights[matrix.bands[0].weight].mixture;
  if (index && has_adapters(launcher.model, launcher.model.mixtures[*index]))
    adapt_experts(launcher, step, *index,
                  routes_of(launcher, launcher.model.mixtures[*index], step.grouping.pairs));
}

void launch(Launcher& launcher, const ExpertActivationStep& step) {
  using Fusion = Mixture::Fusion;
  const Mixture& mixture = launcher.model.mixtures[step.mixture];
  const uint32_t width = mixture.inner_width;
  Projection gate =
      projection_of(launcher, step.gate, mixture.gate_bias, mixture.is_fused() ? 2 * width : width);
  if (mixture.fusion == Fusion::alternate) gate.step = 2;
  Projection up{};
  if (step.up) {
    const bool is_own = mixture.fusion == Fusion::none;
    up = is_own ? projection_of(launcher, *step.up, mixture.up_bias, width) : gate;
    const uint32_t first = step.up != step.gate || mixture.fusion == Fusion::same ? 0
                           : mixture.fusion == Fusion::alternate                  ? 1
                                                                                  : width;
    up.data += first;
    if (!is_own && up.biases != nullptr) up.biases += first;
  }
  launcher.add(expert_activation_kernel(), launcher.rows(), mixture.routing.chosen,
               ExpertActivationArguments{routes_of(launcher, mixture, step.pairs), gate, up,
                                         curve_of(Activate{mixture.activation, mixture.limit}), width,
                                         launcher.target(step.out)});
}

void launch(Launcher& launcher, const CombineStep& step) {
  const Mixture& mixture = launcher.model.mixtures[step.mixture];
  const uint32_t width = launcher.width_of(step.out);
  launcher.add(combine_kernel(), launcher.rows(), ceil_div(width, kCombineColumns),
               CombineArguments{routes_of(launcher, mixture, step.pairs),
                                projection_of(launcher, step.down, mixture.down_bias, width),
                                mixture.weighs_inputs ? 0U : 1U, launcher.source(step.addend),
                                launcher.target(step.out)});
}

}  // namespace snug::cuda
