#pragma once

#include "encoding/block.h"

namespace snug::blocks {

// A byte for the scale's exponent, then 32 four-bit floats (E2M1). Doubled, those are whole numbers.
struct Mxfp4 {
  static constexpr std::string_view kName = "MXFP4";
  static constexpr BlockLayout kLayout = {
      .inputs = 32, .bytes = 17, .run_inputs = 32, .zero = 12, .ggml_type = 39};
  static constexpr uint8_t kLevels[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

  // 2^(exponent - 128). The two smallest are subnormal.
  template <typename Block, typename Words>
  SNUG_INLINE static auto half_power_of_two(const Block& block, Words exponent) {
    return block.f32_from_bits(exponent < 2U ? (exponent + 1U) << 21 : (exponent - 1U) << 23);
  }

  template <typename Block>
  SNUG_INLINE static auto scale(const Block& block, uint32_t /*run*/) {
    return half_power_of_two(block, block.byte(0));
  }

  template <typename Block>
  SNUG_INLINE static auto codes(const Block& block, uint32_t /*run*/, uint32_t i) {
    return block.look_up(SNUG_TABLE(kLevels), nibbles(block, 1, i));
  }
};

}  // namespace snug::blocks
