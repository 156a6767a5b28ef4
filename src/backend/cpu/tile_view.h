#pragma once

#include <algorithm>
#include <cstddef>

#include "backend/cpu/device.h"
#include "graph/pass.h"
#include "graph/weight.h"

namespace snug::cpu {

struct Range {
  size_t first;
  size_t count;
};

// The index-th of the pieces of `size` that `total` is cut into.
inline Range piece(size_t index, size_t size, size_t total) {
  return {index * size, std::min(size, total - index * size)};
}

// One row of a strip, as a file would hold it.
void copy_row(const Encoding& encoding, const std::byte* strip, size_t row, size_t inputs, std::byte* to);

// A tile as a small matrix of its own. Strips and inputs given to it count from the tile's first.
class TileView {
 public:
  TileView(const Weight& weight, const Tile& tile);

  // Where it lies in the weight.
  [[nodiscard]] Range outputs() const { return outputs_; }
  [[nodiscard]] Range inputs() const { return inputs_; }
  [[nodiscard]] size_t strip_count() const { return ceil_div(outputs_.count, cpu_costs::kStripRows); }
  [[nodiscard]] bool is_resident() const { return tile_.is_resident(); }
  [[nodiscard]] bool is_packed() const { return tile_.is_packed; }
  // Whether its bytes are the file's, and in the weight's own encoding.
  [[nodiscard]] bool is_as_stored() const { return !is_resident() && weight_.narrowed_from == nullptr; }

  // Points the product at these weights as strips, re-laying them into `workspace` if they are streamed or
  // packed. Packed inputs must start where a run does.
  void supply(const Kernels& kernels, Range strips, Range inputs, std::byte* workspace,
              Product& product) const;
  // Has the product prefetch the same part of the next strips, if those lie in one piece.
  void look_ahead(Range strips, Range inputs, Product& product) const;
  // Its first line, as floats. For weights whose lines are rows.
  void read_row(float* out) const;

  // For a resident tile.
  [[nodiscard]] size_t strip_stride_bytes() const;
  [[nodiscard]] size_t offset_bytes(size_t strip, size_t input) const;
  [[nodiscard]] const std::byte* resident_strip(size_t strip) const {
    return tile_.data + offset_bytes(strip, 0);
  }
  // For a streamed tile.
  [[nodiscard]] const std::byte* raw_strip(size_t strip) const {
    return tile_.data + strip * cpu_costs::kStripRows * weight_.line_stride_bytes();
  }
  void pack(const Kernels& kernels, Range strips, Range inputs, std::byte* to, size_t stride_bytes) const;

 private:
  void pack_as_stored(const Kernels& kernels, Range strips, Range inputs, std::byte* to,
                      size_t stride_bytes) const;

  const Weight& weight_;
  Tile tile_;
  Range outputs_;
  Range inputs_;
};

// Re-lays a streamed tile as lines of a resident block, which holds cpu_costs::resident_bytes().
void make_resident(Device& device, const Weight& weight, const Tile& streamed, std::byte* block,
                   uint32_t first_line, uint32_t block_lines);

}  // namespace snug::cpu
