#pragma once

#include "backend/cuda/kernels/kernels.h"

// The kernels that only a model's draft of itself needs.
namespace snug::cuda {

// Multiplies by the top bytes of a packed matrix. It is never `wide`.
ProductKernel top_bytes_product_kernel(Tiling tiling, bool is_turing);

}  // namespace snug::cuda
