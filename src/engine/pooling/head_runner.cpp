#include "engine/pooling/head_runner.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backend/cpu/tile_view.h"
#include "graph/scratch_layout.h"

namespace snug {

uint64_t HeadRunner::bytes_for(const Pooling& pooling, uint32_t most_rows) {
  return (2 * uint64_t{most_rows} + 1) * padded_width(pooling.widest) * sizeof(float);
}

HeadRunner::HeadRunner(const ModelDescription& model, WeightSource& weights, const cpu::Kernels& kernels,
                       uint32_t most_rows)
    : model_(model),
      weights_(weights),
      kernels_(kernels),
      stride_(padded_width(model.pooling->widest)),
      rows_(most_rows * stride_),
      next_rows_(rows_.size()),
      line_(stride_) {}

void HeadRunner::run(size_t count, uint32_t width) {
  count_ = count;
  width_ = width;
  for (const Pooling::Step& step : model_.pooling->steps)
    std::visit([&](const auto& own) { run(own); }, step);
}

const float* HeadRunner::read_line(WeightId table, uint32_t line) {
  cpu::TileView(model_.weights[table], weights_.line(table, line)).read_row(line_.data());
  return line_.data();
}

// Several sums, so that the compiler may use vectors.
float HeadRunner::dot(const float* x, const float* y) const {
  std::array<float, 16> sums{};
  size_t at = 0;
  for (; at + sums.size() <= width_; at += sums.size()) {
    for (size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += x[at + lane] * y[at + lane];
  }
  return std::inner_product(x + at, x + width_, y + at, std::accumulate(sums.begin(), sums.end(), 0.0F));
}

void HeadRunner::run(const Linear& step) {
  const uint32_t outputs = model_.weights[step.weight].outputs;
  for (uint32_t output = 0; output < outputs; ++output) {
    const float* const line = read_line(step.weight, output);
    const float bias = step.bias ? weights_.vector(*step.bias)[output] : 0;
    for (size_t index = 0; index < count_; ++index)
      next_rows_[index * stride_ + output] = dot(row(index), line) + bias;
  }
  rows_.swap(next_rows_);
  width_ = outputs;
}

void HeadRunner::run(const Norm& step) {
  for (size_t index = 0; index < count_; ++index) {
    kernels_.norm(row(index), weights_.vector(step.scale), step.bias ? weights_.vector(*step.bias) : nullptr,
                  width_, step.epsilon, step.centred, row(index));
  }
}

void HeadRunner::run(const Activate& step) {
  for (size_t index = 0; index < count_; ++index)
    kernels_.activate(step.function, row(index), nullptr, width_, row(index));
}

void HeadRunner::run(const Pooling::Tanh& /*step*/) {
  for (size_t index = 0; index < count_; ++index)
    std::transform(row(index), row(index) + width_, row(index), [](float x) { return std::tanh(x); });
}

void HeadRunner::run(const Pooling::Normalize& /*step*/) {
  for (size_t index = 0; index < count_; ++index) normalize({row(index), width_});
}

void HeadRunner::run(const Pooling::TokenScore& step) {
  const float* line = read_line(step.table, step.token);
  for (size_t index = 0; index < count_; ++index) next_rows_[index * stride_] = dot(row(index), line);
  if (step.other) {
    line = read_line(step.table, *step.other);
    for (size_t index = 0; index < count_; ++index) next_rows_[index * stride_] -= dot(row(index), line);
  }
  rows_.swap(next_rows_);
  width_ = 1;
}

void normalize(std::span<float> vector) {
  double squares = 0;
  for (const double x : vector) squares += x * x;
  const double length = std::max(std::sqrt(squares), 1e-12);
  for (float& x : vector) x = static_cast<float>(x / length);
}

void squash(Pooling::Squash how, std::span<float> logits) {
  if (how == Pooling::Squash::logistic) {
    for (float& x : logits) x = 1 / (1 + std::exp(-x));
  } else if (how == Pooling::Squash::softmax) {
    const float largest = std::ranges::max(logits);
    double total = 0;
    for (float& x : logits) total += x = std::exp(x - largest);
    for (float& x : logits) x = static_cast<float>(x / total);
  }
}

}  // namespace snug
