#pragma once

#include "backend/cuda/kernels/kernels.h"

// The kernels that only a model's draft of itself needs.
namespace snug::cuda {

// Multiplies by the top bytes of a packed matrix. It is never `wide`.
ProductKernel top_bytes_product_kernel(Tiling tiling, bool is_turing);

// Some outputs of one band of a matrix, to be written as rows of floats.
struct ExpandArguments {
  Matrix matrix;
  Form form;
  uint32_t first_tile;
  uint32_t band_row, is_interleaved;  // As in LayOutArguments.
  uint32_t first_output, outputs;     // Counted from the band's first.
  uint32_t inputs;
  float* out;
};
Kernel<ExpandArguments> expand_kernel();  // Tiles by slices.

}  // namespace snug::cuda
