#pragma once

#include "graph/value.h"
#include "graph/weight.h"

namespace snug {

// The operations of a vision tower, and those that bring its features into the decoder.

// No inputs: each patch's pixels, normalised, times `factor` and plus `offset`. They lie as
// [channel][frame][row][column], where all the frames are the same, or else as [row][column][channel].
struct PatchPixels {
  bool channels_last = false;
  uint32_t frames = 1;
  float factor = 1;
  float offset = 0;
};

// No inputs: each patch's position embedding.
struct PatchPositions {
  enum class Table {
    square,         // It has a row for each patch.
    stretched,      // A square, which is stretched bilinearly over the image.
    by_axis,        // `side` rows by column and then as many by row, of which two are added.
    axes_in_turns,  // The same, but the two sorts of row take turns.
  };
  WeightId table;
  Table form;
  uint32_t side;
};

// (x): keeps each patch's row in a tower's state. Its output has no columns.
struct WritePatches {
  StateSlot state;
  uint32_t first_column;  // Of those that the state has for a patch.
};

// No inputs: those rows. Where a row is a token's, its patches' lie side by side, or are averaged.
struct ReadPatches {
  StateSlot state;
  uint32_t first_column;
  bool averages = false;
};

// (x): makes each token's row a part of the image's features. Its output has no columns.
struct WriteFeatures {
  uint32_t first_column;
};

// (x): x, but that an image's tokens get a part of their features, in place of their rows or added to them.
struct ReadFeatures {
  uint32_t first_column;
  bool adds;
};

}  // namespace snug
