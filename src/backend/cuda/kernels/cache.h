#pragma once

#include "backend/cuda/kernels/attention_kernels.h"
#include "backend/cuda/kernels/simt.h"

// How one head's page of the KV cache lies.
//
// f16 and q8 are blocks of 16 tokens by 16 columns, each in the order of mma's second operand, so that a lane
// gets its registers with one load. A q8 page starts with f16 scales, as [run of columns][token], and a
// number is its scale times (code - 128). f32 keys are [column][token], and f32 values [token][padded
// column].
namespace snug::cuda {

SNUG_DEVICE uint32_t chunks_in(uint32_t width) { return (width + 15) / 16; }
SNUG_DEVICE uint32_t q8_scale_bytes(uint32_t width) {
  return (width + kQ8Columns - 1) / kQ8Columns * kPageCells * 2;
}

struct Q8Number {
  uint16_t scale;
  std::byte code;
};

// All lanes call it, with the columns that share a scale.
SNUG_DEVICE Q8Number round_to_q8(float value) {
  // Compared as bits, so that a NaN reaches the scale.
  const uint32_t scale = to_finite_f16(float_of(across_lanes(bits_of(value) & 0x7fffffff, Highest())) / 127);
  const float code = from_f16(scale) > 0 ? limited(value * (1 / from_f16(scale)), 127) : 0;
  return {static_cast<uint16_t>(scale), static_cast<std::byte>(static_cast<int>(code + 128.5F))};
}

// A page that the sequence does not see stands for one that it does, whose cells are then masked.
SNUG_DEVICE std::byte* page_of(const Cache& cache, const Sight& sight, uint32_t head, bool of_values,
                               uint32_t number) {
  const uint32_t frame =
      sight.pages[smaller(larger(number, sight.first_page), sight.last_page) - sight.first_page];
  const uint32_t array = cache.is_latent != 0 ? head : 2 * head + (of_values ? 1 : 0);
  return cache.frames.start_of(array, frame, cache.page_bytes);
}

// Keys are summed over columns, and values over tokens.
SNUG_DEVICE uint32_t element_index(bool of_values, uint32_t cell, uint32_t column) {
  const uint32_t n = of_values ? column % 16 : cell;
  const uint32_t k = of_values ? cell : column % 16;
  return column / 16 * 256 + (n % 8 * 4 + k % 8 / 2) * 8 + n / 8 * 4 + k / 8 * 2 + k % 2;
}

SNUG_DEVICE uint32_t f32_index(bool of_values, uint32_t width, uint32_t cell, uint32_t column) {
  return of_values ? cell * 16 * chunks_in(width) + column : column * kPageCells + cell;
}

// A lane's four registers of one block: x and y for the first 8 tokens of keys or columns of values.
template <CacheForm kForm, bool kOfValues>
SNUG_DEVICE Vector load_block(const std::byte* page, uint32_t width, uint32_t chunk) {
  if constexpr (kForm == CacheForm::f16) {
    return reinterpret_cast<const Vector*>(page)[chunk * 32 + lane_number()];
  } else {
    const uint64_t codes =
        reinterpret_cast<const uint64_t*>(page + q8_scale_bytes(width))[chunk * 32 + lane_number()];
    const uint16_t* const scales =
        reinterpret_cast<const uint16_t*>(page) + chunk * 16 / kQ8Columns * kPageCells;
    const auto number = [&](uint32_t i) {
      const uint32_t cell =
          kOfValues ? i / 2 % 2 * 8 + lane_number() % 4 * 2 + i % 2 : i / 4 * 8 + lane_number() / 4;
      return limited(
          (static_cast<float>(static_cast<uint32_t>(codes >> 8 * i) & 0xff) - 128) * from_f16(scales[cell]),
          65504);
    };
    const auto pair = [&](uint32_t r) { return to_f16_pair(number(2 * r), number(2 * r + 1)); };
    return {pair(0), pair(1), pair(2), pair(3)};
  }
}

}  // namespace snug::cuda
