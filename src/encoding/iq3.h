#pragma once

#include "encoding/codebooks.h"

namespace snug::blocks {

// An f16 scale. Bytes 2-65: an index for each four weights. Then a word for each 32 weights, as in IQ2_XXS.
struct Iq3Xxs {
  static constexpr std::string_view kName = "IQ3_XXS";
  static constexpr BlockLayout kLayout = {
      .inputs = 256, .bytes = 98, .run_inputs = 16, .zero = 64, .ggml_type = 18};
  static constexpr uint8_t kLevels[16] = {68, 76, 84, 92, 100, 108, 116, 126, 60, 52, 44, 36, 28, 20, 12, 2};

  template <typename Block>
  SNUG_INLINE static auto scale(const Block& block, uint32_t run) {
    return odd_multiple(block, block.f16(0) * 0.25F, block.byte(69 + run / 2 * 4) >> 4);
  }

  template <typename Block>
  SNUG_INLINE static auto codes(const Block& block, uint32_t run, uint32_t i) {
    const auto signs = even_signs(block.after(run / 2 * 4).word(66) >> (7 * (run % 2 * 2 + i / 8)));
    const auto index = block.after(4 * run).byte(2 + i / 4);
    return signed_codes(block, SNUG_TABLE(kLevels), block.gather(SNUG_TABLE(kIq3XxsCodebook.points), index),
                        signs >> (i % 8));
  }
};

// An f16 scale. Bytes 2-65: the low eight bits of an index for each four weights. 66-73: the ninth.
// 74-105: signs. Then four bits for each 32 weights that multiply the scale.
struct Iq3S {
  static constexpr std::string_view kName = "IQ3_S";
  static constexpr BlockLayout kLayout = {
      .inputs = 256, .bytes = 110, .run_inputs = 16, .zero = 64, .ggml_type = 21};
  static constexpr uint8_t kLevels[16] = {65, 67, 69, 71, 73, 75, 77, 79, 63, 61, 59, 57, 55, 53, 51, 49};

  template <typename Block>
  SNUG_INLINE static auto scale(const Block& block, uint32_t run) {
    return odd_multiple(block, block.f16(0), block.byte(106 + run / 4) >> (run / 2 % 2 * 4) & 15U);
  }

  template <typename Block>
  SNUG_INLINE static auto codes(const Block& block, uint32_t run, uint32_t i) {
    const auto high = block.byte(66 + run / 2) >> (run % 2 * 4 + i / 4) & 1U;
    const auto index = block.after(4 * run).byte(2 + i / 4) | high << 8;
    return signed_codes(block, SNUG_TABLE(kLevels), block.gather(SNUG_TABLE(kIq3SCodebook.points), index),
                        block.byte(74 + 2 * run + i / 8) >> (i % 8));
  }
};

}  // namespace snug::blocks
