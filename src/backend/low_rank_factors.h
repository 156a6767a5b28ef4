#pragma once

#include <vector>

#include "graph/adapters.h"

namespace snug {

// A change's low-rank matrices as floats, in the base model's order. See adapter_loading_bytes().
struct LowRankFactors {
  // Only while loading, when `source` gives tiles as the file has them.
  LowRankFactors(const ModelDescription& model, const Change& change, WeightSource& source);

  size_t rank;
  size_t inputs;
  size_t outputs;
  std::vector<float> down;  // [rank][input], and then a vector's padding.
  std::vector<float> up;    // [rank][output], scaled.
};

}  // namespace snug
