#pragma once

#include <cmath>
#include <concepts>

#include "graph/description.h"

namespace snug::cpu {

// A cosine for each pair of columns, and then a sine for each. position_of(pair) may differ between them.
template <std::invocable<size_t> PositionOf>
void find_rotations(const Rope& rope, const PositionOf& position_of, bool is_long, float* to) {
  const std::vector<float>& frequencies =
      is_long && !rope.long_frequencies.empty() ? rope.long_frequencies : rope.frequencies;
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    const float angle = static_cast<float>(position_of(pair)) * frequencies[pair];
    to[pair] = std::cos(angle) * rope.magnitude;
    to[frequencies.size() + pair] = std::sin(angle) * rope.magnitude;
  }
}

// In place, by what find_rotations() wrote.
inline void rotate(const Rope& rope, const float* rotations, float* columns, bool is_inverse = false) {
  const size_t pairs = rope.frequencies.size();
  const size_t spacing = rope.pairs_neighbours ? 2 : 1;
  const size_t distance = rope.pairs_neighbours ? 1 : pairs;
  for (size_t pair = 0; pair < pairs; ++pair) {
    float* const at = columns + pair * spacing;
    const float first = at[0];
    const float second = at[distance];
    const float sine = is_inverse ? -rotations[pairs + pair] : rotations[pairs + pair];
    at[0] = first * rotations[pair] - second * sine;
    at[distance] = second * rotations[pair] + first * sine;
  }
}

}  // namespace snug::cpu
