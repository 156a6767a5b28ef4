// The operations on a residual of several streams.

#include <algorithm>
#include <cmath>

#include "backend/cpu/executor.h"
#include "backend/cpu/scalars.h"

namespace snug::cpu {
namespace {

// Divides each of a square matrix's lines by its sum. Its rows have the strides n and 1, its columns 1 and n.
void normalise_lines(float* matrix, size_t n, size_t line_stride, size_t stride, float epsilon) {
  for (float* line = matrix; line != matrix + n * line_stride; line += line_stride) {
    float sum = 0;
    for (size_t i = 0; i < n; ++i) sum += line[i * stride];
    for (size_t i = 0; i < n; ++i) line[i * stride] /= sum + epsilon;
  }
}

void make_doubly_stochastic(const WeighStreams& action, float* matrix) {
  const size_t n = action.streams;
  for (float* row = matrix; row != matrix + n * n; row += n) {
    const float largest = *std::max_element(row, row + n);
    for (size_t i = 0; i < n; ++i) row[i] = std::exp(row[i] - largest);
  }
  normalise_lines(matrix, n, n, 1, 0);
  for (size_t i = 0; i < n * n; ++i) matrix[i] += action.epsilon;
  for (uint32_t iteration = 0; iteration < action.iterations; ++iteration) {
    if (iteration > 0) normalise_lines(matrix, n, n, 1, action.epsilon);
    normalise_lines(matrix, n, 1, n, action.epsilon);
  }
}

}  // namespace

void Executor::run(const MixStreams& action, const Operation& operation) {
  const Rows x = rows_of(operation.inputs[0]);
  const Rows weights = operation.inputs.size() > 1 ? rows_of(operation.inputs[1]) : Rows{};
  const Rows out = rows_of(operation.output);
  const size_t width = x.width / action.streams;
  const size_t outputs = out.width / width;
  device_.for_each_row(x.count, x.width * outputs, [&](size_t row) {
    std::fill_n(out[row], out.stride, 0.0F);
    for (size_t to = 0; to < outputs; ++to) {
      float* const sums = out[row] + to * width;
      for (size_t from = 0; from < action.streams; ++from) {
        const float weight =
            weights.data != nullptr ? weights[row][action.first_weight + from * outputs + to] : 1;
        const float* const stream = x[row] + from * width;
        // The kernel would write over the next stream if this one needed padding.
        if (width == padded_width(width)) {
          device_.kernels().add_scaled(stream, weight, width, sums);
        } else {
          for (size_t i = 0; i < width; ++i) sums[i] += weight * stream[i];
        }
      }
    }
  });
}

void Executor::run(const WeighStreams& action, const Operation& operation) {
  const Rows scores = rows_of(operation.inputs[0]);
  const Rows out = rows_of(operation.output);
  const float* const scales = weights_.vector(action.scales);
  const float* const biases = weights_.vector(action.biases);
  const size_t n = action.streams;
  device_.for_each_row(out.count, 8 * out.width * action.iterations, [&](size_t row) {
    float* const weights = out[row];
    for (size_t i = 0; i < out.width; ++i)
      weights[i] = scores[row][i] * scales[std::min<size_t>(i / n, 2)] + biases[i];
    for (size_t i = 0; i < n; ++i) weights[i] = logistic(weights[i]) + action.epsilon;
    if (out.width == n) return;
    for (size_t i = n; i < 2 * n; ++i) weights[i] = 2 * logistic(weights[i]);
    make_doubly_stochastic(action, weights + 2 * n);
  });
}

}  // namespace snug::cpu
