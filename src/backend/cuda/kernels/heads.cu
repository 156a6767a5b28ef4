// What happens to each head between its projection and attention: its norm, RoPE, and the write to the cache.

#include "backend/cuda/kernels/cache.h"
#include "backend/cuda/kernels/rows.h"

namespace snug::cuda {
namespace {

using Use = HeadStream::Use;

// All lanes call it, with 32 neighbouring columns.
SNUG_DEVICE void write_to_cache(const Cache& cache, std::byte* page, bool of_values, uint32_t cell,
                                uint32_t column, float value) {
  const bool is_inside = column < cache.width;
  if (cache.form == CacheForm::f32) {
    if (is_inside) reinterpret_cast<float*>(page)[f32_index(of_values, cache.width, cell, column)] = value;
  } else if (cache.form == CacheForm::f16) {
    if (is_inside)
      reinterpret_cast<uint16_t*>(page)[element_index(of_values, cell, column)] = to_finite_f16(value);
  } else {
    const Q8Number rounded = round_to_q8(value);
    if (lane_number() == 0)
      reinterpret_cast<uint16_t*>(page)[column / kQ8Columns * kPageCells + cell] = rounded.scale;
    if (is_inside) page[q8_scale_bytes(cache.width) + element_index(of_values, cell, column)] = rounded.code;
  }
}

SNUG_KERNEL(kHeadsPerBlock * 32, 1) prepare_heads(SNUG_ARGUMENTS HeadsArguments in) {
  const uint32_t row = block_x();
  const uint32_t width = in.cache.width;
  uint32_t head = block_y() * kHeadsPerBlock + warp_number();
  uint32_t index = 0;
  for (; index < 2 && head >= in.streams[index].heads; ++index) head -= in.streams[index].heads;
  const HeadStream& stream = in.streams[index];
  const bool has_work = row < in.pass->rows && head < stream.heads;
  const bool of_values = stream.use == Use::values;
  std::byte* page = nullptr;
  uint32_t cell = 0;
  if (has_work && (of_values || stream.use == Use::keys)) {
    const RowInfo info = in.pass->row_infos[row];
    page = page_of(in.cache, in.pass->attention[in.cache.kind].sights[info.sequence], head, of_values,
                   info.position / kPageCells);
    cell = info.position % kPageCells;
  }
  if (!start_block(has_work)) return;

  const float* const x = address_of(stream.x, row, head * width);
  // A masked cell's value is still multiplied by zero, and a page is used again as it is. So a value that is
  // no number is held as 0, and spoils its key instead, which only those who see it will meet.
  const float* const own_values = stream.use == Use::keys && in.cache.is_latent == 0
                                      ? address_of(in.streams[index + 1].x, row, head * width)
                                      : x;
  float factor = 1;
  if (stream.norm_scale != nullptr) {
    float sum = 0;
    for (uint32_t column = lane_number(); column < width; column += 32) sum += x[column] * x[column];
    factor = 1 / sqrtf(across_lanes(sum, Sum()) / static_cast<float>(width) + stream.epsilon);
  }
  const auto normed = [&](uint32_t column) {
    return x[column] * factor * (stream.norm_scale != nullptr ? stream.norm_scale[column] : 1);
  };
  // It has no branch around a read, so that the reads of several columns are in flight together.
  const auto prepared = [&](uint32_t any_column) {
    const uint32_t column = smaller(any_column, width - 1);
    const uint32_t turn = column - stream.first_rotated;
    const bool rotates = turn < 2 * stream.pairs;
    const uint32_t distance = !rotates ? 0 : stream.pairs_neighbours != 0 ? 1 : stream.pairs;
    const bool is_second = stream.pairs_neighbours != 0 ? turn % 2 != 0 : turn >= distance;
    const uint32_t pair = stream.pairs_neighbours != 0 ? turn / 2 : is_second ? turn - distance : turn;
    const Rotation by =
        rotates ? in.rotations[size_t{row} * in.pair_count + stream.first_pair + pair] : Rotation{};
    const float own = normed(column);
    const float other = normed(is_second ? column - distance : column + distance);
    const float result =
        rotates ? own * by.cosine + (is_second == (stream.is_inverse == 0) ? other : -other) * by.sine : own;
    const bool is_number = fabsf(own_values[column]) <= FLT_MAX;
    return any_column >= width || (of_values && !(fabsf(result) <= FLT_MAX)) ? 0 : is_number ? result : NAN;
  };

  const size_t place = size_t{row} * stream.heads + head;
  for (uint32_t first = 0; first < width; first += 128) {
    float values[4];
    SNUG_UNROLL
    for (uint32_t i = 0; i < 4; ++i) values[i] = prepared(first + 32 * i + lane_number());
    SNUG_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      if (first + 32 * i >= width) break;
      const uint32_t column = first + 32 * i + lane_number();
      if (page != nullptr) {
        write_to_cache(in.cache, page, of_values, cell, column, values[i]);
      } else if (stream.use == Use::floats || in.cache.form == CacheForm::f32) {
        if (column < width) static_cast<float*>(stream.out)[place * width + column] = values[i];
      } else if (column < 16 * chunks_in(width)) {
        static_cast<uint16_t*>(stream.out)[place * 16 * chunks_in(width) + column] = to_finite_f16(values[i]);
      }
    }
  }
}

}  // namespace

Kernel<HeadsArguments> heads_kernel() { return {prepare_heads, kHeadsPerBlock * 32}; }

}  // namespace snug::cuda
