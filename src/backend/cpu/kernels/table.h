#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/attention.h"
#include "backend/cpu/kernels/block_product.h"
#include "backend/cpu/kernels/code_product.h"
#include "backend/cpu/kernels/delta_rule.h"
#include "backend/cpu/kernels/elementwise.h"
#include "backend/cpu/kernels/packed_product.h"
#include "backend/cpu/kernels/product.h"
#include "backend/cpu/kernels/sparse.h"

namespace snug::cpu {

template <typename Lanes>
Kernels kernels_for(const char* name) {
  return {name,
          kStripsFor<Lanes, kMostTokens<Lanes>>,
          matrix_kernels<F32Format<Lanes>>(),
          matrix_kernels<F16Format<Lanes>>(),
          matrix_kernels<Bf16Format<Lanes>>(),
          packed_kernels<Bf16Format<Lanes>>(),
          code_kernels<Lanes>(),
          block_kernels<Lanes>(blocks::All{}),
          Attention<Lanes>::run,
          delta_step<Lanes>,
          norm_row<Lanes>,
          activate_row<Lanes>,
          add_rows<Lanes>,
          add_scaled_row<Lanes>,
          gate_row<Lanes>,
          cap_row<Lanes>,
          {decode_cell<Lanes>, weigh_scores<Lanes>, sum_rectified<Lanes>}};
}

}  // namespace snug::cpu
