#include "backend/cuda/kernels/wide_product.h"

namespace snug::cuda {

ProductKernel f16_product_kernel(Tiling tiling) {
  return tiling == Tiling::wide ? wide_product_kernel<Form::f16>()
                                : mma_product_kernel<Form::f16, true>(tiling);
}

ProductKernel f32_product_kernel(Tiling tiling) { return mma_product_kernel<Form::f32, true>(tiling); }

}  // namespace snug::cuda
