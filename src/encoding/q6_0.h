#pragma once

#include "encoding/block.h"

namespace snug::blocks {

// An f16 scale, then two groups of three words. Each word has four codes in the low six bits of its bytes,
// and a group's top bits make four more, so that most codes need only a mask. No file has it: it is for a
// model's draft copy, between Q5_0 and Q8_0.
struct Q60 {
  static constexpr std::string_view kName = "Q6_0";
  static constexpr BlockLayout kLayout = {.inputs = 32, .bytes = 26, .run_inputs = 32, .zero = 32};

  // Which of the eight sets of four has input `i`. They come in the order in which a kernel wants them.
  SNUG_INLINE static constexpr uint32_t set_of(uint32_t i) { return i % 16 / 4 * 2 + i / 16; }

  template <typename Block>
  SNUG_INLINE static auto scale(const Block& block, uint32_t /*run*/) {
    return block.f16(0);
  }

  template <typename Block>
  SNUG_INLINE static auto codes(const Block& block, uint32_t /*run*/, uint32_t i) {
    const uint32_t at = 2 + set_of(i) / 4 * 12;
    if (set_of(i) % 4 < 3) return fields(block.word(at + set_of(i) % 4 * 4), 0, 6);
    return fields(block.word(at), 6, 2) | (block.word(at + 4) >> 4 & 0x0c0c0c0cU) |
           (block.word(at + 8) >> 2 & 0x30303030U);
  }
};

}  // namespace snug::blocks
