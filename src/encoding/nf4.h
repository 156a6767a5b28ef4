#pragma once

#include "encoding/block.h"

namespace snug::blocks {

// bitsandbytes' four-bit quantiles of a normal distribution. A byte's high half comes first.
struct Nf4 {
  static constexpr std::string_view kName = "NF4";
  static constexpr BlockLayout kLayout = {
      .inputs = 16, .bytes = 8, .run_inputs = 16, .is_float = true, .has_scales_outside = true};
  static constexpr float kUnit = 1;
  static constexpr float kLevels[16] = {-1,
                                        -0.696192801F,
                                        -0.525073051F,
                                        -0.394917488F,
                                        -0.284441382F,
                                        -0.18477343F,
                                        -0.0910500363F,
                                        0,
                                        0.0795802996F,
                                        0.160930201F,
                                        0.246112302F,
                                        0.337915242F,
                                        0.440709829F,
                                        0.562617004F,
                                        0.722956836F,
                                        1};

  template <typename Block>
  SNUG_INLINE static auto code(const Block& block, uint32_t i) {
    return block.word(i / 8 * 4) >> ((i % 8 ^ 1) * 4);
  }

  template <typename Block>
  SNUG_INLINE static auto value(const Block& block, uint32_t i) {
    return block.look_up(SNUG_TABLE(kLevels), code(block, i));
  }
};

}  // namespace snug::blocks
