#pragma once

#include "backend/cpu/costs/costs.h"

namespace snug::cpu_costs {

// A few large heads that are whole strips can use Linear's kernels, which need no decoding to f32 first.
inline bool is_grouped_product(const LinearByHead& action, const Weight& weight) {
  constexpr uint32_t kMostGroups = 16;
  return !action.transposed && !weight.input_major && action.heads <= kMostGroups &&
         action.heads * action.rows == weight.outputs && action.rows % kStripRows == 0 &&
         weight.inputs % kStripRows == 0;
}

}  // namespace snug::cpu_costs
