#include "backend/cuda/band_reader.h"

#include <algorithm>

namespace snug::cuda {

Band Bands::part(size_t index) const {
  Band band = whole[index];
  // An interleaved band has the upper or the lower half of each of its tiles.
  const uint32_t spread = is_interleaved ? 2 : 1;
  const uint32_t half = is_interleaved ? band.first_row % kTileRows : 0;
  const uint32_t own_start = band.first_row - half;
  const uint32_t start = std::max(own_start, first_tile * kTileRows);
  const uint32_t end = std::max(start, (first_tile + tiles) * kTileRows);
  const uint32_t skipped = std::min(band.outputs, (start - own_start) / spread);
  band.first_output += skipped;
  band.outputs = std::min(band.outputs - skipped, (end - start) / spread);
  band.first_row = start - first_tile * kTileRows + half;
  return band;
}

std::pair<uint32_t, uint32_t> Bands::outputs() const {
  uint32_t first = UINT32_MAX;
  uint32_t end = 0;
  for (size_t index = 0; index < whole.size(); ++index) {
    const Band band = part(index);
    if (band.outputs == 0) continue;
    first = std::min(first, band.first_output);
    end = std::max(end, band.first_output + band.outputs);
  }
  return {std::min(first, end), end};
}

Tile BandReader::lines_from(WeightId id, uint32_t line, uint32_t end) {
  if (reads_single_lines) return source.line(id, line);
  const bool has_it = held_ && held_weight_ == id && line - held_->tile().first_line < held_->tile().lines;
  const Tile& tile = has_it ? held_->tile() : held_.emplace(source, id, line).tile();
  held_weight_ = id;
  return {line, std::min(end, tile.first_line + tile.lines) - line,
          tile.data + (line - tile.first_line) * model.weights[id].line_stride_bytes()};
}

}  // namespace snug::cuda
