#pragma once

#include <functional>
#include <optional>
#include <span>

#include "backend/cuda/costs/matrices.h"
#include "graph/pass.h"

namespace snug::cuda {

// Neighbouring bands of one weight, as far as they lie in a run of their matrix's tiles.
struct Bands {
  std::span<const Band> whole;
  uint32_t first_index = 0;  // Among the matrix's.
  bool is_interleaved = false;
  uint32_t first_tile = 0;
  uint32_t tiles = 0;

  [[nodiscard]] WeightId weight() const { return whole[0].weight; }
  // What those tiles have of one, with rows counted from the first tile. It may have no outputs.
  [[nodiscard]] Band part(size_t index) const;
  // The weight's outputs from the first that any part has to the last. An empty range if none has any.
  [[nodiscard]] std::pair<uint32_t, uint32_t> outputs() const;
};

// Brings the lines of the checkpoint that bands are made of. It holds its last tile until another is needed,
// because the next band often starts in it. Borrows its arguments.
class BandReader {
 public:
  BandReader(const ModelDescription& description, WeightSource& weights)
      : model(description), source(weights) {}

  // Calls visit(bands, lines) for each run of lines, with the bands that it is read for.
  template <typename Visit>
  void read(const Bands& bands, const Visit& visit) {
    const Weight& weight = model.weights[bands.weight()];
    const auto read_lines = [&](const Bands& own, uint32_t line, uint32_t end) {
      while (line < end) {
        const Tile lines = lines_from(own.weight(), line, end);
        visit(own, lines);
        line += lines.lines;
        if (on_read) on_read(lines.lines * weight.line_bytes());
      }
    };
    if (weight.input_major) return read_lines(bands, 0, weight.line_count());
    for (uint32_t index = 0; index < bands.whole.size(); ++index) {
      Bands one = bands;
      one.whole = bands.whole.subspan(index, 1);
      one.first_index += index;
      const auto [first, end] = one.outputs();
      read_lines(one, first, end);
    }
  }

  // Lets go of the tile, before the source is read directly.
  void release() { held_.reset(); }

  const ModelDescription& model;
  WeightSource& source;
  std::function<void(uint64_t bytes)> on_read;  // May be empty.
  bool reads_single_lines = false;              // For the scattered rows of a table.

 private:
  // As many as are in one tile.
  Tile lines_from(WeightId id, uint32_t line, uint32_t end);

  std::optional<HeldTile> held_;
  WeightId held_weight_ = 0;
};

}  // namespace snug::cuda
