#pragma once

#include "encoding/nf4.h"

namespace snug::blocks {

// bitsandbytes' four-bit floats, packed as NF4 is.
struct Fp4 : Nf4 {
  static constexpr std::string_view kName = "FP4";
  static constexpr float kLevels[16] = {0, 1 / 192.0F,  2 / 3.0F,  1,  1 / 3.0F,  0.5F,  1 / 6.0F,  0.25F,
                                        0, -1 / 192.0F, -2 / 3.0F, -1, -1 / 3.0F, -0.5F, -1 / 6.0F, -0.25F};

  template <typename Block>
  SNUG_INLINE static auto value(const Block& block, uint32_t i) {
    return block.look_up(SNUG_TABLE(kLevels), code(block, i));
  }
};

}  // namespace snug::blocks
