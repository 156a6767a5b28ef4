#pragma once

#include <array>
#include <optional>
#include <set>
#include <vector>

#include "backend/cuda/costs/coding.h"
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
  // These two are for a stack: see stacks.h. Its mixture says how it is gated.
  uint32_t members = 0;
  bool is_transposed = false;  // Then a band's outputs are the matrix's inputs.
  CodedForm coded;             // If it is quantised.
  uint64_t table_words = 0;    // Before its lists.
  // Whether its product has room to reorder its inputs, and whether it does: see CodeLoader.
  bool may_sort = false;
  bool is_sorted = false;

  // With no addresses.
  [[nodiscard]] Matrix shape() const;
  // Of its three planes, tops, fixes and biases.
  [[nodiscard]] std::array<uint64_t, kBuffers> buffer_bytes() const;
  [[nodiscard]] uint64_t plane_bytes() const;  // Of `low` or `extra`, for floats.
  // Each once, in order.
  [[nodiscard]] std::vector<WeightId> weights() const;
};

// Empty for any but floats.
std::optional<Form> form_of(const Encoding& encoding);
// Whether they can be bands of one matrix.
bool can_fuse(const ModelDescription& model, WeightId first, WeightId second);
// What a product reads.
Format input_format(Form form, bool has_bf16);
// Some of a matrix's tiles, as a matrix of their own.
Matrix tiles_of(const FusedMatrix& matrix, const Matrix& planes, uint32_t first_tile, uint32_t tiles);

struct Matrices {
  Matrices(const ModelDescription& model, const Packable& packable);

  // Of its bands, rows and gate. The rest is filled in.
  void add(const ModelDescription& model, const Packable& packable, FusedMatrix matrix);

  std::vector<FusedMatrix> all;
  std::vector<uint32_t> by_weight;  // kNone for a vector.
};

}  // namespace snug::cuda
