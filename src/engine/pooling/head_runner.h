#pragma once

#include <vector>

#include "backend/cpu/kernels.h"
#include "graph/pass.h"
#include "graph/pooling.h"

namespace snug {

// Takes pooled vectors through a model's Pooling::steps. A row's result does not depend on those beside it.
// Borrows its arguments. Only the constructor allocates.
class HeadRunner {
 public:
  static uint64_t bytes_for(const Pooling& pooling, uint32_t most_rows);

  HeadRunner(const ModelDescription& model, WeightSource& weights, const cpu::Kernels& kernels,
             uint32_t most_rows);

  // Where a row goes in, and where its result comes out.
  [[nodiscard]] float* row(size_t index) { return &rows_[index * stride_]; }
  void run(size_t count, uint32_t width);

 private:
  const float* read_line(WeightId table, uint32_t line);
  [[nodiscard]] float dot(const float* x, const float* y) const;

  void run(const Linear& step);
  void run(const Norm& step);
  void run(const Activate& step);
  void run(const Pooling::Tanh& step);
  void run(const Pooling::Normalize& step);
  void run(const Pooling::TokenScore& step);

  const ModelDescription& model_;
  WeightSource& weights_;
  const cpu::Kernels& kernels_;
  size_t stride_;
  std::vector<float> rows_;
  std::vector<float> next_rows_;
  std::vector<float> line_;
  size_t count_ = 0;
  uint32_t width_ = 0;
};

// Scales it to length 1, unless it is all zeros.
void normalize(std::span<float> vector);
void squash(Pooling::Squash how, std::span<float> logits);

}  // namespace snug
