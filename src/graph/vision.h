#pragma once

#include <cstdint>
#include <vector>

#include "base/token.h"

namespace snug {

// What turns an image into rows for the decoder, its features. The tower's graphs are the model's encoder
// stages. Each goes through all its rows, a chunk at a time, before the next starts. They pass nothing on but
// state, so one layer's keys and values and one row for each patch are all that grows with the image.
struct VisionTower {
  struct Stage {
    bool has_token_rows = false;  // Otherwise it has a row for each patch.
    bool is_windowed = false;     // Its attention stays within a window.
  };

  uint32_t patch_side = 0;   // In pixels.
  uint32_t merge_side = 1;   // A token stands for a square of patches with this side.
  uint32_t fixed_side = 0;   // If not 0, every image is a square of so many pixels a side.
  uint32_t most_side = 0;    // If not 0, no side has more pixels.
  uint32_t window_side = 0;  // In tokens. 0 if there are no windows.
  uint32_t feature_width = 0;
  uint32_t first_rope = 0;      // Those of the model's before it are the decoder's.
  TokenId image_token = 0;      // The placeholder in a prompt,
  TokenId looked_up_token = 0;  // and what the decoder's tables are asked for in its place.
  // M-RoPE: an image's tokens have a row and a column, and text goes on from the highest of those.
  bool has_grid_positions = false;
  std::vector<Stage> stages;

  [[nodiscard]] uint32_t token_side() const { return patch_side * merge_side; }
  [[nodiscard]] uint32_t patches_per_token() const { return merge_side * merge_side; }
  [[nodiscard]] uint32_t tokens_for(uint32_t width, uint32_t height) const {
    return width / token_side() * (height / token_side());
  }
  // How many rows a stage takes at once, in the scratch of a pass with so many.
  [[nodiscard]] uint32_t chunk_rows(size_t stage, uint32_t pass_rows) const {
    return stages[stage].has_token_rows ? pass_rows / patches_per_token() : pass_rows;
  }
};

}  // namespace snug
