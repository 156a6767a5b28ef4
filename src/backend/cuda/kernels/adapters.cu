// Adapters' low-rank products. Each row finds its own adapter's, so one launch serves any mix of them, and a
// row's sums do not depend on the others.

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/rows.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kDownThreads = 256;

SNUG_DEVICE RowChange change_for(const AdaptArguments& in, uint32_t row) {
  return in.changes[in.pass->row_infos[row_in_pass(in.pass, in.is_narrow, row)].adapter];
}

SNUG_KERNEL(kDownThreads, 1) project_down(SNUG_ARGUMENTS AdaptArguments in) {
  const uint32_t row = block_x();
  if (!start_block(row < *in.rows)) return;
  const RowChange change = change_for(in, row);
  if (block_y() >= change.rank) return;
  const float* const weights = change.down + size_t{block_y()} * in.inputs;
  float sum = 0;
  for (uint32_t input = thread_number(); input < in.inputs; input += kDownThreads)
    sum += weights[input] * read(in.x, row, input);
  sum = across_block<kDownThreads>(sum, Sum());
  if (thread_number() == 0) in.inner[size_t{row} * in.highest_rank + block_y()] = sum;
}

SNUG_KERNEL(kAdaptColumns, 1) adapt(SNUG_ARGUMENTS AdaptArguments in) {
  const uint32_t row = block_x();
  if (!start_block(row < *in.rows)) return;
  const RowChange change = change_for(in, row);
  const uint32_t column = block_y() * kAdaptColumns + thread_number();
  if (column >= in.width) return;
  float value = read(in.y, row, column);
  if (column < change.width) {
    float sum = 0;
    for (uint32_t k = 0; k < change.rank; ++k)
      sum += change.up[size_t{k} * change.width + column] * in.inner[size_t{row} * in.highest_rank + k];
    value += sum;
    if (change.gains != nullptr) value *= change.gains[column % change.period];
    if (change.shifts != nullptr) value += change.shifts[column % change.period];
  }
  write(in.out, row, column, value);
}

}  // namespace

Kernel<AdaptArguments> project_down_kernel() { return {project_down, kDownThreads, kReductionBytes}; }
Kernel<AdaptArguments> adapt_kernel() { return {adapt, kAdaptColumns}; }

}  // namespace snug::cuda
