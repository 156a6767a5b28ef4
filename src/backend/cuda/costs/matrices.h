#pragma once

#include <array>
#include <optional>
#include <set>
#include <vector>

#include "backend/cuda/kernels/arguments.h"
#include "plan/program.h"

// How a model's weights become the matrices that the kernels read.
namespace snug::cuda {

// Which matrices of bf16 are packed.
struct Packable {
  bool any = true;
  std::set<WeightId> except;  // Matrices, by their first weight, whose values were seen to pack badly.
};

// A run of one weight's outputs, as rows of a matrix.
struct Band {
  WeightId weight = 0;
  std::optional<WeightId> bias;
  uint32_t first_output = 0;
  uint32_t outputs = 0;
  uint32_t first_row = 0;
  uint32_t value = 0;  // That holds it in its stage.
};

// Projections of one input are one matrix, and so one launch.
struct FusedMatrix {
  static constexpr size_t kBuffers = 6;

  std::vector<Band> bands;
  // If set, two bands take turns by eights, and the product also does this activation of their stage.
  std::optional<uint32_t> gate_step;
  Form form = Form::bf16;
  uint32_t rows = 0;
  uint32_t inputs = 0;

  // With no addresses.
  [[nodiscard]] Matrix shape() const;
  // Of its three planes, tops, fixes and biases.
  [[nodiscard]] std::array<uint64_t, kBuffers> buffer_bytes() const;
  [[nodiscard]] uint64_t plane_bytes() const;  // Of `low` or `extra`.
};

// Empty for one that the kernels lack.
std::optional<Form> form_of(const Encoding& encoding);

struct Matrices {
  Matrices(const ModelDescription& model, const Packable& packable);

  std::vector<FusedMatrix> all;
  std::vector<uint32_t> by_weight;  // kNone for a vector.
};

}  // namespace snug::cuda
