#pragma once

#include <ranges>

#include "graph/adapters.h"

namespace snug {

// Whether a GPU applies adapters to it. A draft's copy need not be exact, and goes without.
inline bool has_adapters(const ModelDescription& model, const Mixture& mixture) {
  return mixture.adapted && !model.weights[mixture.experts[0].gate].is_copy;
}

// The low-rank matrices of all those adapters, each once.
inline std::vector<WeightId> adapter_weights_of(const ModelDescription& model, const Mixture& mixture) {
  std::vector<WeightId> ids;
  if (!has_adapters(model, mixture)) return ids;
  for (const AdaptedExperts::ExpertChanges& changes : mixture.adapted->changes) {
    for (const std::optional<LowRank>& low_rank : changes.by_expert | std::views::join) {
      if (!low_rank) continue;
      ids.push_back(low_rank->down);
      if (low_rank->first_column == 0) ids.push_back(low_rank->up);
    }
  }
  return ids;
}

}  // namespace snug
