#include "graph/adapters.h"

namespace snug {

std::vector<WeightId> AdaptedLayer::weights() const {
  std::vector<WeightId> ids;
  for (const Change& change : changes) {
    if (change.low_rank) ids.insert(ids.end(), {change.low_rank->down, change.low_rank->up});
    for (const std::optional<WeightId> id : {change.gains, change.shifts, change.token_rows}) {
      if (id) ids.push_back(*id);
    }
    if (change.replacement && kind != Kind::low_rank) ids.push_back(*change.replacement);
  }
  return ids;
}

uint64_t adapter_loading_bytes(const ModelDescription& model) {
  uint64_t floats = 0;
  for_each_adapted_layer(model, [&](const AdaptedLayer& layer, const Operation& operation) {
    if (layer.kind != AdaptedLayer::Kind::low_rank) return;
    const uint64_t columns = operation.output.width + operation.inputs.back().width;
    floats = std::max(floats, (layer.highest_rank + 3) * (columns + 16));
  });
  return floats * sizeof(float);
}

}  // namespace snug
