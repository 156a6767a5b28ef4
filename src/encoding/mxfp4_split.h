#pragma once

#include "encoding/mxfp4.h"

namespace snug::blocks {

// MXFP4 as gpt-oss has it: the exponents are a tensor of their own, and a byte holds two neighbours.
struct Mxfp4Split {
  static constexpr std::string_view kName = "MXFP4";
  static constexpr BlockLayout kLayout = {.inputs = 32,
                                          .bytes = 16,
                                          .run_inputs = 32,
                                          .zero = 12,
                                          .has_scales_outside = true,
                                          .is_interleaved = true};
  static constexpr float kUnit = 0.5F;

  template <typename Block>
  SNUG_INLINE static auto codes(const Block& block, uint32_t /*run*/, uint32_t i) {
    return block.look_up(SNUG_TABLE(Mxfp4::kLevels), fields(block.word(i / 8 * 4), i % 8, 4));
  }
};

}  // namespace snug::blocks
