#pragma once

#include "encoding/block.h"

namespace snug::blocks {

// As Q4_0, but each code chooses one of sixteen unevenly spaced levels.
struct Iq4Nl {
  static constexpr std::string_view kName = "IQ4_NL";
  static constexpr BlockLayout kLayout = {
      .inputs = 32, .bytes = 18, .run_inputs = 32, .zero = 128, .ggml_type = 20};
  static constexpr uint8_t kLevels[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                          129, 141, 153, 166, 181, 197, 217, 241};

  template <typename Block>
  SNUG_INLINE static auto scale(const Block& block, uint32_t /*run*/) {
    return block.f16(0);
  }

  template <typename Block>
  SNUG_INLINE static auto codes(const Block& block, uint32_t /*run*/, uint32_t i) {
    return block.look_up(SNUG_TABLE(kLevels), nibbles(block, 2, i));
  }
};

}  // namespace snug::blocks
