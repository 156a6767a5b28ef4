#pragma once

#include "encoding/codebooks.h"

namespace snug::blocks {

// A weight is -1, 0 or 1, moved up by an eighth, or down if the lowest bit of `is_down` is set. Codes count
// eighths from 9.
template <typename Block, typename Words>
SNUG_INLINE Words iq1_codes(const Block& block, Words index, Words is_down, uint32_t i) {
  return fields(block.gather(SNUG_TABLE(kIq1Codebook.points), index), i % 8, 4) << 3 |
         (((is_down & 1U) - 1U) & 0x02020202U);
}

// An f16 scale. Bytes 2-33: each index's low eight bits. Then 16 bits for each 32 weights: the high three of
// four indices, three that multiply the scale, and which way the weights are moved.
struct Iq1S {
  static constexpr std::string_view kName = "IQ1_S";
  static constexpr BlockLayout kLayout = {
      .inputs = 256, .bytes = 50, .run_inputs = 16, .zero = 9, .ggml_type = 19};

  template <typename Block>
  SNUG_INLINE static auto scale(const Block& block, uint32_t run) {
    return odd_multiple(block, block.f16(0) * 0.125F, block.byte(35 + run / 2 * 2) >> 4 & 7U);
  }

  template <typename Block>
  SNUG_INLINE static auto codes(const Block& block, uint32_t run, uint32_t i) {
    const auto shared = block.after(run / 4 * 4).word(34) >> (run / 2 % 2 * 16);
    const uint32_t point = 2 * run + i / 8;
    return iq1_codes(block, block.byte(2 + point) | (shared >> (point % 4 * 3) & 7U) << 8, shared >> 15, i);
  }
};

// Bytes 0-31: each index's low eight bits. 32-47: its high three, and which way its weights are moved. Then
// 16 bits for each four runs: three for each that multiply the scale, and a quarter of the f16 scale itself.
struct Iq1M {
  static constexpr std::string_view kName = "IQ1_M";
  static constexpr BlockLayout kLayout = {
      .inputs = 256, .bytes = 56, .run_inputs = 16, .zero = 9, .ggml_type = 29};

  template <typename Block>
  SNUG_INLINE static auto scale(const Block& block, uint32_t run) {
    const auto low = block.word(48);
    const auto high = block.word(52);
    const auto bits =
        (low >> 12 & 0xfU) | (low >> 24 & 0xf0U) | (high >> 4 & 0xf00U) | (high >> 16 & 0xf000U);
    const auto factor = block.after(run / 8 * 4).word(48) >> (run / 4 % 2 * 16 + run % 4 * 3) & 7U;
    return odd_multiple(block, block.f16_from_bits(bits) * 0.125F, factor);
  }

  template <typename Block>
  SNUG_INLINE static auto codes(const Block& block, uint32_t run, uint32_t i) {
    const auto high = block.byte(32 + run) >> (i / 8 * 4);
    return iq1_codes(block, block.byte(2 * run + i / 8) | (high & 7U) << 8, high >> 3, i);
  }
};

}  // namespace snug::blocks
