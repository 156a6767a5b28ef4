#include "backend/cuda/adapted_experts.h"

#include "backend/cuda/costs/expert_changes.h"
#include "backend/cuda/stack_loader.h"
#include "graph/shard.h"

namespace snug::cuda {
namespace {

ExpertChange* changes_of(const Residence& home, size_t mixture, size_t projection, AdapterId adapter) {
  auto* const end = reinterpret_cast<ExpertChange*>(home.parts[PassLayout::changes] +
                                                    home.layout.bytes[PassLayout::changes]);
  return end - expert_changes_from(home.model, mixture) +
         (projection * home.model.adapters.size() + adapter) * home.model.mixtures[mixture].experts.size();
}

ExpertChange load_change(Courier& courier, const Residence& home, WeightSource& source,
                         const LowRank& low_rank) {
  float* const down = home.vectors[low_rank.down];
  float* const up = home.vectors[low_rank.up];
  send_as_floats(courier, home, source, low_rank.down,
                 [](uint32_t /*line*/, std::span<float> /*numbers*/) {});
  if (low_rank.first_column == 0) {
    // Stacked experts take turns at the columns. Each one's are brought together.
    std::vector<float> stored;
    send_as_floats(courier, home, source, low_rank.up, [&](uint32_t /*line*/, std::span<float> numbers) {
      stored.assign(numbers.begin(), numbers.end());
      for (size_t column = 0; column < stored.size(); ++column) {
        numbers[column % low_rank.column_step * low_rank.rank + column / low_rank.column_step] =
            stored[column] * low_rank.scale;
      }
    });
  }
  return {down, up + size_t{low_rank.first_column} * low_rank.rank, low_rank.rank,
          home.model.weights[low_rank.up].inputs};
}

}  // namespace

void load_expert_adapters(Courier& courier, const Residence& residence, WeightSource& source) {
  const ModelDescription& model = residence.model;
  for (size_t index = 0; index < model.mixtures.size(); ++index) {
    const Mixture& mixture = model.mixtures[index];
    if (!has_adapters(model, mixture) || residence.plan.site_of(mixture) != residence.site) continue;
    for (const WeightId id : adapter_weights_of(model, mixture)) source.prefetch(id);
    for (AdapterId adapter = 0; adapter < model.adapters.size(); ++adapter) {
      const std::vector<AdaptedExperts::ExpertChanges>& all = mixture.adapted->changes;
      const auto own = std::ranges::find(all, adapter, &AdaptedExperts::ExpertChanges::adapter);
      for (size_t projection = 0; projection < AdaptedExperts::kProjections; ++projection) {
        std::vector<ExpertChange> changes(mixture.experts.size());
        for (size_t expert = 0; own != all.end() && expert < own->by_expert[projection].size(); ++expert) {
          if (const std::optional<LowRank>& low_rank = own->by_expert[projection][expert])
            changes[expert] = load_change(courier, residence, source, *low_rank);
        }
        courier.send(changes_of(residence, index, projection, adapter), changes.data(),
                     changes.size() * sizeof(ExpertChange));
      }
    }
  }
}

void adapt_experts(Launcher& launcher, const GroupedProductStep& step, uint32_t index, const Routes& routes) {
  using Fusion = Mixture::Fusion;
  using Experts = AdaptedExperts;
  const ModelDescription& model = launcher.model;
  const Mixture& mixture = model.mixtures[index];
  const Expert& first = mixture.experts[0];
  const auto makes = [&](WeightId id) { return launcher.home.matrices.by_weight[id] == step.matrix; };
  // Each pair is a first column and a step: in the product's results, and in the adapter's.
  const auto add = [&](Experts::Projection projection, uint32_t width, std::pair<uint32_t, uint32_t> own,
                       std::pair<uint32_t, uint32_t> adapters) {
    const auto has_it = [&](const Experts::ExpertChanges& changes) {
      return !changes.by_expert[projection].empty();
    };
    if (std::ranges::none_of(mixture.adapted->changes, has_it)) return;
    launcher.add(adapt_experts_kernel(), launcher.rows(), routes.chosen,
                 ExpertAdaptArguments{
                     routes, launcher.pass, launcher.is_narrow() ? 1U : 0U,
                     changes_of(launcher.home, index, projection, 0), launcher.target(step.x),
                     launcher.home.matrices.all[step.matrix].inputs, launcher.floats(step.out) + own.first,
                     width, launcher.width_of(step.out), own.second, adapters.first, adapters.second});
  };
  if (makes(first.down))
    return add(Experts::down, launcher.width_of(step.out), {0, 1},
               {outputs_held(model, first.down).first, 1});

  const uint32_t width = mixture.inner_width;
  const uint32_t own_step = mixture.fusion == Fusion::alternate ? 2 : 1;
  const uint32_t start = outputs_held(model, first.gate).first / own_step;
  const bool alternates = mixture.adapted->alternates;
  for (const uint32_t side : {0, 1}) {
    if (!makes(side == 0 ? first.gate : first.up) || (side == 1 && mixture.fusion == Fusion::same)) continue;
    const std::pair own(makes(first.gate) ? side * (own_step == 2 ? 1 : width) : 0, own_step);
    add(side == 0 ? Experts::gate : Experts::up, width, own, {start, 1});
    add(Experts::gate_and_up, width, own,
        {alternates ? 2 * start + side : start + side * model.weights[first.down].inputs,
         alternates ? 2 : 1});
  }
}

}  // namespace snug::cuda
