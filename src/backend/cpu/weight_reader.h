#pragma once

#include "backend/cpu/held_tile.h"
#include "backend/cpu/tile_view.h"

namespace snug::cpu {

// Turns a rectangle of a matrix, in any encoding, resident or streamed, into floats. Borrows its arguments.
class WeightReader {
 public:
  static constexpr size_t kMostInputs = cpu_costs::kBlockPieceInputs;
  struct Workspace {
    alignas(cpu_costs::kStepBytes) std::byte strip[kMostInputs * cpu_costs::kStepBytes];
    float widened[kMostInputs * cpu_costs::kStripRows];
    float turned[kMostInputs * cpu_costs::kStripRows];
  };

  // Refuses group indices that are out of range.
  WeightReader(const Kernels& kernels, const Weight& weight, const Companions& companions);

  // The ranges are the weight's, and lie in the tile. The inputs start a multiple of kMostInputs after the
  // tile's first. `out` gets rows with no padding.
  void read(const TileView& tile, Range outputs, Range inputs, Workspace& workspace, float* out) const;

 private:
  // The strip that starts at `first_output`, as one of f32.
  const std::byte* widen(const std::byte* strip, size_t first_output, Range inputs,
                         Workspace& workspace) const;
  void read_codes(const std::byte* strip, size_t output, Range inputs, float* out) const;

  const Kernels& kernels_;
  const Weight& weight_;
  const Companions& companions_;
  bool is_ordered_;
};

}  // namespace snug::cpu
