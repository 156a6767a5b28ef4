#pragma once

#include <ggml.h>

namespace snug::gpu {

// Asks a product or an attention to sum in f32. ggml 1.0 has one function for that. Before, each operation
// had its own, and a product of experts none.
template <typename Tensor>
void sum_in_f32(Tensor* result) {
  if constexpr (requires { ggml_prec_set_acc(result, GGML_PREC_F32); }) {
    ggml_prec_set_acc(result, GGML_PREC_F32);
  } else if (result->op == GGML_OP_FLASH_ATTN_EXT) {
    ggml_flash_attn_ext_set_prec(result, GGML_PREC_F32);
  } else if (result->op == GGML_OP_MUL_MAT) {
    ggml_mul_mat_set_prec(result, GGML_PREC_F32);
  } else {
    result->op_params[0] = GGML_PREC_F32;
  }
}

}  // namespace snug::gpu
