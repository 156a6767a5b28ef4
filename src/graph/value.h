#pragma once

#include <cstdint>

namespace snug {

// What operations work on, beside weights.

// A matrix of f32 with one row for each token in the pass. It is written once, by one operation.
struct Value {
  uint32_t id = 0;
  uint32_t width = 0;
};

// One layer's share of a pool of state.
struct StateSlot {
  uint32_t kind;   // Indexes ModelDescription::states.
  uint32_t layer;  // Counts only the layers with that kind.

  bool operator==(const StateSlot&) const = default;
};

}  // namespace snug
