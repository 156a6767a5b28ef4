#pragma once

#include "backend/cuda/kernels/kernels.h"

// The kernels that lay a quantised matrix out, and what the host tells them.
namespace snug::cuda {

// Some outputs of one band, by some of their inputs or groups. Outputs are counted as the tensor has them.
struct Piece {
  uint32_t first_output, outputs;
  uint32_t first_column, columns;
  uint32_t band, band_output, band_row;  // Its number, its first output, and the row that this becomes.
  uint32_t is_interleaved;
  uint32_t is_input_major;
};

// The bytes of a tensor that have been sent: from `first_byte` on, of each line from `first_line` on.
struct Window {
  const std::byte* data;
  uint64_t first_byte;
  uint32_t first_line, lines, line_bytes;
};

// A row is measured before it is laid out, to find the power of two that scales it.
enum class Work : uint32_t { measure, lay_out };

struct CodeArguments {
  // For `gptq` a line is a row of words. `floats` are rounded to the matrix's codes.
  enum class Source : uint32_t { blocks, rows, signed_rows, gptq, awq, floats };

  Matrix matrix;
  Work work;
  Piece piece;  // Of inputs.
  Window stored;
  Source source;
  Form float_form;
  const uint16_t* positions;  // Where each input goes. Null for its own place.
};

// Of a tensor of scales or of zeros, which is one line.
struct CompanionShape {
  enum class Kind : uint32_t { f32, f16, bf16, e8m0, fp8, nested, gptq_zeros, awq_zeros, row_zeros };

  Kind kind;
  uint32_t bits;
  uint32_t outputs, groups, outputs_per_scale, groups_per_scale, is_input_major;

  [[nodiscard]] constexpr bool holds_zeros() const { return kind >= Kind::gptq_zeros; }
  [[nodiscard]] constexpr uint64_t first_bit(uint64_t output, uint64_t group) const {
    if (kind == Kind::row_zeros) return (output * bits / 32 * groups + group) * 32 + output * bits % 32;
    if (kind == Kind::awq_zeros) output = output / 8 * 8 + output % 2 * 4 + output % 8 / 2;
    return bits * (is_input_major != 0 ? group * outputs + output
                                       : (output / outputs_per_scale * groups + group) / groups_per_scale);
  }
};

struct CompanionArguments {
  Matrix matrix;
  Work work;
  Piece piece;  // Of groups.
  Window stored;
  CompanionShape shape;
  float multiplier;
  uint32_t zero_offset;
  // For nested scales, whose levels follow the matrix's own.
  Window nested_scales;
  uint32_t nested_size;
  float nested_offset;
};

// Staged f16 rows, with their inputs moved as a matrix's were.
struct ReorderArguments {
  const uint32_t* rows;
  const uint16_t* positions;
  uint32_t width;
  Target x, out;
};

// A matrix whose inputs are sorted has these in place of its lists.
inline const uint16_t* positions_in(const Matrix& matrix) {
  return reinterpret_cast<const uint16_t*>(matrix.fixes + kLevelWords);
}

inline constexpr uint32_t kCodeRunInputs = 32;
Kernel<CodeArguments> codes_kernel();  // A thread for each output and run of inputs that the piece touches.
Kernel<CompanionArguments> companion_kernel();  // A thread for each output and group.
inline constexpr uint32_t kReorderColumns = 256;
Kernel<ReorderArguments> reorder_kernel();  // Rows by blocks of columns.

}  // namespace snug::cuda
