#pragma once

#include "backend/cpu/costs/costs.h"
#include "graph/adapters.h"
#include "graph/scratch_layout.h"

// What each row of a pass needs on the processor for adapters.
namespace snug::cpu_costs {

// A low-rank matrix has too few rows to share among threads, so its inputs are cut into at most so many
// slices. Each is summed straight through, and the slices are added in order.
inline constexpr uint32_t kMostLowRankSlices = 8;

struct AdapterRoom {
  AdapterRoom(const AdaptedLayer& layer, const Operation& operation);
  AdapterRoom(const Mixture& mixture, uint32_t width);

  uint64_t inner_floats = 0;  // Between the two low-rank products.
  uint64_t delta_floats = 0;  // What is added to an expert's gate and up.
  uint32_t staged_inputs = 0;

  // With room for two lists of the rows' adapters.
  [[nodiscard]] uint64_t bytes() const {
    return (padded_width(1) + inner_floats + delta_floats) * sizeof(float);
  }
};

}  // namespace snug::cpu_costs
