#pragma once

#include "backend/cuda/kernels/experts.h"

namespace snug::cuda {

// What one adapter does to one matrix of one expert: nothing, if its rank is 0.
struct ExpertChange {
  const float* down;  // As [rank][input].
  const float* up;    // As [output][rank], and scaled.
  uint32_t rank;
  uint32_t up_stride;  // Stacked experts share each output's row.
};

struct ExpertAdaptArguments {
  Routes routes;
  const PassHeader* pass;
  uint32_t is_narrow;
  const ExpertChange* changes;  // As [adapter][expert].
  Target x;                     // As the product has read it.
  uint32_t inputs;
  // Column c of a slot is at out[slot * stride + c * step], and is the adapter's output
  // first_output + c * output_step.
  float* out;
  uint32_t width, stride, step;
  uint32_t first_output, output_step;
};

// Adds to a grouped product's results. Rows by ranks of experts.
Kernel<ExpertAdaptArguments> adapt_experts_kernel();

}  // namespace snug::cuda
