#pragma once

#include "backend/cuda/kernels/kernels.h"

// The kernels that move a vision tower's patches, and an image's features. See graph/vision_operations.h.
namespace snug::cuda {

struct PatchArguments {
  const PassHeader* pass;
  float* kept;  // As [patch][stride], from the first column that is wanted.
  uint32_t stride;
  uint32_t patch_width;
  uint32_t patches;  // Of each row: side by side, unless it is as wide as one, and so their mean.
  Source x;
  uint32_t width;
  Target out;
};

struct FeatureArguments {
  const uint32_t* rows;
  const PassHeader* pass;
  uint32_t is_narrow;
  Source x;
  Source features;  // By row of the pass. Only those of images are there.
  uint32_t adds, width;
  Target out;
};

// Each grid is rows by blocks of columns.
inline constexpr uint32_t kImageColumns = 256;
Kernel<PatchArguments> write_patches_kernel();
Kernel<PatchArguments> read_patches_kernel();
Kernel<FeatureArguments> read_features_kernel();

}  // namespace snug::cuda
