#pragma once

#include <optional>

#include "graph/value.h"
#include "graph/weight.h"

namespace snug {

// The operations of sparse and compressed attention.

// No inputs: each token that ends a group, of the kind's `group_tokens`, writes the group's key. Each column
// is the mean of that column of the keys in `recent` or, if those have values, their sum weighted by the
// softmax of the values. The key is then normed, and rotated to the group's first position. The output has no
// columns. If `recent` has two heads, groups overlap: the group before gives its first head, and this one its
// second. Both kinds are sparse.
struct Compress {
  StateSlot state;
  StateSlot recent;
  std::optional<WeightId> biases;  // Added to the values, as [token of its group][column].
  std::optional<WeightId> norm;    // An RMS norm's scale.
  float epsilon = 0;
  std::optional<uint32_t> rope;  // Indexes ModelDescription::ropes.
  uint32_t first_rotated = 0;    // A column.
};

// (queries) or (queries, a weight for each head): the indexer of sparse attention. Scores each key that the
// token sees in a sparse kind as the sum over heads of weight * relu(query . key). Gives the numbers of the
// best in rising order, and -1 in any columns that are left. Ties go to the lower number.
struct ChooseKeys {
  static constexpr uint32_t kMostChosen = 16384;
  static constexpr uint32_t kMostHeads = 256;
  static constexpr uint32_t kMostQueryFloats = 32768;
  StateSlot state;
};

// (queries, numbers from ChooseKeys): softmax attention over the chosen keys of a sparse kind. With (queries)
// alone, over all that the token sees there.
struct AttendSparsely {
  StateSlot state;
  float scale;
  uint32_t run = 1;                 // Number n stands for so many keys, from n * run on.
  bool sees_tail = false;           // The keys after the last whole run count as chosen.
  std::optional<StateSlot> window;  // A sparse kind of the same shape. All that it shows joins the softmax.
  std::optional<WeightId> sinks;    // As in Attend.
};

}  // namespace snug
