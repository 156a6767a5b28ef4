// The operations on images. The processor cuts pixels into patches, and keeps an image's features.

#include "backend/cuda/kernels/image_kernels.h"
#include "backend/cuda/kernels/rows.h"

namespace snug::cuda {
namespace {

SNUG_DEVICE uint32_t own_column() { return block_y() * kImageColumns + thread_number(); }

SNUG_DEVICE float* patch_of(const PatchArguments& in, uint32_t row, uint32_t patch) {
  return in.kept + (size_t{in.pass->row_infos[row].position} * in.patches + patch) * in.stride;
}

SNUG_KERNEL(kImageColumns, 1) write_patches(SNUG_ARGUMENTS PatchArguments in) {
  const uint32_t row = block_x();
  if (start_block(row < in.pass->rows) && own_column() < in.width)
    patch_of(in, row, 0)[own_column()] = read(in.x, row, own_column());
}

SNUG_KERNEL(kImageColumns, 1) read_patches(SNUG_ARGUMENTS PatchArguments in) {
  const uint32_t row = block_x();
  const uint32_t column = own_column();
  if (!start_block(row < in.pass->rows) || column >= in.width) return;
  float value = patch_of(in, row, column / in.patch_width)[column % in.patch_width];
  if (in.width == in.patch_width) {
    for (uint32_t patch = 1; patch < in.patches; ++patch) value += patch_of(in, row, patch)[column];
    value /= static_cast<float>(in.patches);
  }
  write(in.out, row, column, value);
}

SNUG_KERNEL(kImageColumns, 1) read_features(SNUG_ARGUMENTS FeatureArguments in) {
  const uint32_t row = block_x();
  const uint32_t column = own_column();
  if (!start_block(row < *in.rows) || column >= in.width) return;
  const uint32_t own_row = row_in_pass(in.pass, in.is_narrow, row);
  float value = read(in.x, row, column);
  if (in.pass->row_infos[own_row].is_image != 0)
    value = (in.adds != 0 ? value : 0) + read(in.features, own_row, column);
  write(in.out, row, column, value);
}

}  // namespace

Kernel<PatchArguments> write_patches_kernel() { return {write_patches, kImageColumns}; }
Kernel<PatchArguments> read_patches_kernel() { return {read_patches, kImageColumns}; }
Kernel<FeatureArguments> read_features_kernel() { return {read_features, kImageColumns}; }

}  // namespace snug::cuda
