// The operations on a residual of several streams.

#include "backend/cuda/kernels/row_kernels.h"
#include "backend/cuda/kernels/rows.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kDotThreads = 256;
// Of the matrix in shared memory. It is odd, so that neither rows nor columns meet in one bank.
constexpr uint32_t kPitch = kMostStreams + 1;

SNUG_KERNEL(kMixColumns, 1) mix_streams(SNUG_ARGUMENTS MixStreamsArguments in) {
  const uint32_t row = block_x();
  const uint32_t column = block_y() * kMixColumns + thread_number();
  if (!start_block(row < *in.rows) || column >= in.stream_width) return;
  for (uint32_t to = 0; to < in.outputs; ++to) {
    const uint32_t place = to * in.stream_width + column;
    float sum = 0;
    SNUG_UNROLL_BY(4)
    for (uint32_t from = 0; from < in.streams; ++from) {
      sum = fmaf(read_or(in.weights, row, in.first_weight + from * in.outputs + to, 1),
                 read(in.x, row, from * in.stream_width + column), sum);
    }
    write(in.out, row, place, sum + read_or(in.addend, row, place, 0));
  }
}

// Calls visit(line, distance between its numbers) for a lane's rows or columns, and waits for the others.
template <typename Visit>
SNUG_DEVICE void for_each_line(float* matrix, uint32_t count, bool by_rows, const Visit& visit) {
  for (uint32_t line = lane_number(); line < count; line += 32)
    visit(matrix + line * (by_rows ? kPitch : 1), by_rows ? 1 : kPitch);
  sync_warp();
}

SNUG_DEVICE void normalise(float* line, uint32_t count, uint32_t step, float epsilon) {
  float sum = 0;
  for (uint32_t i = 0; i < count * step; i += step) sum += line[i];
  for (uint32_t i = 0; i < count * step; i += step) line[i] /= sum + epsilon;
}

SNUG_KERNEL(32, 1) weigh_streams(SNUG_ARGUMENTS WeighStreamsArguments in) {
  const uint32_t row = block_x();
  if (!start_block(row < *in.rows)) return;
  const uint32_t n = in.streams;
  auto* const matrix = reinterpret_cast<float*>(shared_memory());
  const auto place_of = [&](uint32_t column) { return (column / n - 2) * kPitch + column % n; };
  for (uint32_t column = lane_number(); column < in.width; column += 32) {
    const uint32_t part = smaller(column / n, 2U);
    const float score = read(in.scores, row, column) * in.scales[part] + in.biases[column];
    if (part == 2) {
      matrix[place_of(column)] = score;
    } else {
      write(in.out, row, column, part == 0 ? logistic(score) + in.epsilon : 2 * logistic(score));
    }
  }
  if (in.width == n) return;
  sync_warp();
  for_each_line(matrix, n, true, [&](float* line, uint32_t /*step*/) {
    float highest = line[0];
    for (uint32_t i = 1; i < n; ++i) highest = larger(highest, line[i]);
    for (uint32_t i = 0; i < n; ++i) line[i] = expf(line[i] - highest);
    normalise(line, n, 1, 0);
    for (uint32_t i = 0; i < n; ++i) line[i] += in.epsilon;
  });
  // Sinkhorn's iteration. The softmax has stood in for its first turn at the rows.
  for (uint32_t turn = 1; turn < 2 * in.iterations; ++turn)
    for_each_line(matrix, n, turn % 2 == 0,
                  [&](float* line, uint32_t step) { normalise(line, n, step, in.epsilon); });
  for (uint32_t column = 2 * n + lane_number(); column < in.width; column += 32)
    write(in.out, row, column, matrix[place_of(column)]);
}

SNUG_KERNEL(kDotThreads, 1) root_of_dot(SNUG_ARGUMENTS RootOfDotArguments in) {
  const uint32_t row = block_x();
  if (!start_block(row < *in.rows)) return;
  const uint32_t first = block_y() * in.head_width;
  float sum = 0;
  for (uint32_t column = first + thread_number(); column < first + in.head_width; column += kDotThreads)
    sum = fmaf(read(in.x, row, column), read(in.y, row, column), sum);
  const float dot = in.scale * across_block<kDotThreads>(sum, Sum());
  if (thread_number() == 0)
    write(in.out, row, block_y(), dot == 0 ? 0 : copysignf(sqrtf(larger(fabsf(dot), 1e-6F)), dot));
}

}  // namespace

Kernel<MixStreamsArguments> mix_streams_kernel() { return {mix_streams, kMixColumns}; }
Kernel<WeighStreamsArguments> weigh_streams_kernel() {
  return {weigh_streams, 32, kMostStreams * kPitch * uint32_t{sizeof(float)}};
}
Kernel<RootOfDotArguments> root_of_dot_kernel() { return {root_of_dot, kDotThreads, kReductionBytes}; }

}  // namespace snug::cuda
