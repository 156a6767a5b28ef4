#include "backend/cpu/costs/adapter_costs.h"

namespace snug::cpu_costs {

AdapterRoom::AdapterRoom(const AdaptedLayer& layer, const Operation& operation)
    : staged_inputs(std::max(layer.highest_rank(), operation.inputs.size() > 1 ? operation.inputs[1].width : 1)) {
  const auto* const by_head = std::get_if<LinearByHead>(&layer.base);
  inner_floats = (by_head != nullptr ? by_head->heads : kMostLowRankSlices) * padded_width(layer.highest_rank());
  for (const Change& change : layer.changes)
    inner_floats = std::max(inner_floats, padded_width(change.tokens.size()));
}

AdapterRoom::AdapterRoom(const Mixture& mixture, uint32_t width)
    : delta_floats(padded_width(uint64_t{2} * mixture.inner_width)) {
  uint32_t rank = 0;
  for (const AdaptedExperts::ExpertChanges& changes : mixture.adapted->changes) {
    for (const auto& by_expert : changes.by_expert) {
      for (const std::optional<LowRank>& low_rank : by_expert) rank = std::max(rank, low_rank ? low_rank->rank : 0);
    }
  }
  inner_floats = kMostLowRankSlices * padded_width(rank);
  staged_inputs = std::max({2 * rank, width, mixture.inner_width});
}

}  // namespace snug::cpu_costs
