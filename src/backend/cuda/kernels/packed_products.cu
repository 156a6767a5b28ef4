#include "backend/cuda/kernels/wide_product.h"

namespace snug::cuda {

ProductKernel packed_product_kernel(Tiling tiling, bool is_turing) {
  return any_product_kernel<Form::packed>(tiling, is_turing);
}

}  // namespace snug::cuda
