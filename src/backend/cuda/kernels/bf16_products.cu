#include "backend/cuda/kernels/wide_product.h"

namespace snug::cuda {

ProductKernel bf16_product_kernel(Tiling tiling, bool is_turing) {
  return any_product_kernel<Form::bf16>(tiling, is_turing);
}

}  // namespace snug::cuda
