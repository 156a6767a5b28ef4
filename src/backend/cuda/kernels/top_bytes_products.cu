#include "backend/cuda/kernels/draft_kernels.h"
#include "backend/cuda/kernels/product.h"

namespace snug::cuda {

ProductKernel top_bytes_product_kernel(Tiling tiling, bool is_turing) {
  return is_turing ? mma_product_kernel<Form::top_bytes, true>(tiling)
                   : mma_product_kernel<Form::top_bytes, false>(tiling);
}

}  // namespace snug::cuda
