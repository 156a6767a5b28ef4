#pragma once

#include "encoding/iq4_nl.h"

namespace snug::blocks {

// An f16 scale. Bytes 2-3: the high two bits of what each run multiplies it by. 4-7: the low four.
// Then each run's codes, as in IQ4_NL.
struct Iq4Xs {
  static constexpr std::string_view kName = "IQ4_XS";
  static constexpr BlockLayout kLayout = {
      .inputs = 256, .bytes = 136, .run_inputs = 32, .zero = 128, .ggml_type = 23};

  template <typename Block>
  SNUG_INLINE static auto scale(const Block& block, uint32_t run) {
    const auto low = block.word(4) >> (4 * run) & 15U;
    const auto high = block.word(0) >> (16 + 2 * run) & 3U;
    return block.f16(0) * block.floats((low | high << 4) - 32U);
  }

  template <typename Block>
  SNUG_INLINE static auto codes(const Block& block, uint32_t run, uint32_t i) {
    return block.look_up(SNUG_TABLE(Iq4Nl::kLevels), nibbles(block.after(16 * run), 8, i));
  }
};

}  // namespace snug::blocks
