#include "backend/cpu/costs/adapter_costs.h"

namespace snug::cpu_costs {

AdapterRoom::AdapterRoom(const AdaptedLayer& layer, const Operation& operation)
    : staged_inputs(
          std::max(layer.highest_rank, operation.inputs.size() > 1 ? operation.inputs[1].width : 1)) {
  const auto* const by_head = std::get_if<LinearByHead>(&layer.base);
  inner_floats =
      std::max((by_head != nullptr ? by_head->heads : kMostLowRankSlices) * padded_width(layer.highest_rank),
               padded_width(layer.most_tokens));
}

AdapterRoom::AdapterRoom(const Mixture& mixture, uint32_t width)
    : inner_floats(kMostLowRankSlices * padded_width(mixture.adapted->highest_rank)),
      delta_floats(padded_width(uint64_t{2} * mixture.inner_width)),
      staged_inputs(std::max({2 * mixture.adapted->highest_rank, width, mixture.inner_width})) {}

}  // namespace snug::cpu_costs
