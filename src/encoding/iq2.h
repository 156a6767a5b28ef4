#pragma once

#include "encoding/codebooks.h"

namespace snug::blocks {

inline constexpr uint8_t kIq2Levels[16] = {72, 89, 107, 0, 0, 0, 0, 0, 56, 39, 21};

// The codes of the first or the last four of a point's eight weights: 8, 25 or 43 either side of 64.
template <typename Block, typename Words>
SNUG_INLINE Words iq2_codes(const Block& block, Words point, Words signs, uint32_t i) {
  return signed_codes(block, SNUG_TABLE(kIq2Levels), fields(point, i % 8, 4), signs >> (i % 8));
}

// An f16 scale. Then for each 32 weights four indices, and a word with seven signs for each and four bits
// that multiply the scale.
struct Iq2Xxs {
  static constexpr std::string_view kName = "IQ2_XXS";
  static constexpr BlockLayout kLayout = {
      .inputs = 256, .bytes = 66, .run_inputs = 16, .zero = 64, .ggml_type = 16};

  template <typename Block>
  SNUG_INLINE static auto scale(const Block& block, uint32_t run) {
    return odd_multiple(block, block.f16(0) * 0.125F, block.byte(9 + run / 2 * 8) >> 4);
  }

  template <typename Block>
  SNUG_INLINE static auto codes(const Block& block, uint32_t run, uint32_t i) {
    const Block part = block.after(run / 2 * 8);
    const uint32_t point = run % 2 * 2 + i / 8;
    return iq2_codes(block, block.gather(SNUG_TABLE(kIq2XxsCodebook.points), part.byte(2 + point)),
                     even_signs(part.word(6) >> (7 * point)), i);
  }
};

// An f16 scale. Bytes 2-65: for each point, a nine-bit index and seven signs. Then four bits for each run
// that multiply the scale.
struct Iq2Xs {
  static constexpr std::string_view kName = "IQ2_XS";
  static constexpr BlockLayout kLayout = {
      .inputs = 256, .bytes = 74, .run_inputs = 16, .zero = 64, .ggml_type = 17};

  template <typename Block>
  SNUG_INLINE static auto scale(const Block& block, uint32_t run) {
    return odd_multiple(block, block.f16(0) * 0.125F, block.byte(66 + run / 2) >> (run % 2 * 4) & 15U);
  }

  template <typename Block>
  SNUG_INLINE static auto codes(const Block& block, uint32_t run, uint32_t i) {
    const auto bits = block.after(4 * run).word(2) >> (i / 8 * 16);
    return iq2_codes(block, block.gather(SNUG_TABLE(kIq2XsCodebook.points), bits & 511U),
                     even_signs(bits >> 9), i);
  }
};

// An f16 scale. Bytes 2-33: each index's low eight bits. 34-65: signs. 66-73: each index's high two bits.
// Then four bits for each run that multiply the scale.
struct Iq2S {
  static constexpr std::string_view kName = "IQ2_S";
  static constexpr BlockLayout kLayout = {
      .inputs = 256, .bytes = 82, .run_inputs = 16, .zero = 64, .ggml_type = 22};

  template <typename Block>
  SNUG_INLINE static auto scale(const Block& block, uint32_t run) {
    return odd_multiple(block, block.f16(0) * 0.125F, block.byte(74 + run / 2) >> (run % 2 * 4) & 15U);
  }

  template <typename Block>
  SNUG_INLINE static auto codes(const Block& block, uint32_t run, uint32_t i) {
    const uint32_t point = 2 * run + i / 8;
    const auto high = block.byte(66 + run / 2) >> (point % 4 * 2) & 3U;
    return iq2_codes(block, block.gather(SNUG_TABLE(kIq2SCodebook.points), block.byte(2 + point) | high << 8),
                     block.byte(34 + point), i);
  }
};

}  // namespace snug::blocks
