// Laying a quantised checkpoint's tensors out as codes.h reads them. A matrix starts as zeros, and each piece
// adds its own bits, so pieces may end anywhere and share a tile.

#include "backend/cuda/kernels/code_kernels.h"
#include "backend/cuda/kernels/codes.h"
#include "backend/cuda/kernels/rows.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kThreads = 64;
constexpr float kE2m1Unit = 0x1p14F;  // See unpack_e2m1().
constexpr float kMostLevel = 256;
constexpr float kIsInUnit =
    4;  // In place of an e2m1's factor, which is below 2, where its unit is a power of two.

using Kind = Coding::Kind;
using Stored = CodeArguments::Source;

// What has not been sent reads as 0.
SNUG_DEVICE uint32_t byte_at(const Window& window, uint32_t line, uint64_t at) {
  line -= window.first_line;
  at -= window.first_byte;
  return line < window.lines && at < window.line_bytes
             ? static_cast<uint32_t>(window.data[size_t{line} * window.line_bytes + at])
             : 0;
}

// Of up to 8 bits, or of whole bytes.
SNUG_DEVICE uint32_t field_at(const Window& window, uint32_t line, uint64_t first_bit, uint32_t bits) {
  uint32_t word = 0;
  SNUG_UNROLL_BY(1)
  for (uint32_t i = 0; 8 * i < first_bit % 8 + bits; ++i)
    word |= byte_at(window, line, first_bit / 8 + i) << 8 * i;
  return word >> first_bit % 8 & UINT32_MAX >> (32 - bits);
}

SNUG_DEVICE float number_of(Form form, uint32_t bits) {
  return form == Form::f16 ? from_f16(bits) : float_of(form == Form::bf16 ? bits << 16 : bits);
}

// A block as the file has it. Its codes are left as they are, since the matrix has the table.
struct FileBlock : BlockNumbers {
  const std::byte* data;
  bool hides_factors;  // Then a scale comes out as its unit.

  [[nodiscard]] SNUG_DEVICE uint32_t byte(uint32_t at) const { return static_cast<uint32_t>(data[at]); }
  [[nodiscard]] SNUG_DEVICE uint32_t word(uint32_t at) const {
    return byte(at) | byte(at + 1) << 8 | byte(at + 2) << 16 | byte(at + 3) << 24;
  }
  [[nodiscard]] SNUG_DEVICE float f16(uint32_t at) const { return from_f16(byte(at) | byte(at + 1) << 8); }
  [[nodiscard]] SNUG_DEVICE FileBlock after(uint32_t bytes) const {
    return {{}, data + bytes, hides_factors};
  }
  [[nodiscard]] SNUG_DEVICE float floats(uint32_t word) const {
    return hides_factors ? 1 : BlockNumbers::floats(word);
  }
  SNUG_DEVICE static uint32_t look_up(const uint8_t* /*table*/, uint32_t codes) { return codes; }
};

// One row of the matrix.
class Row {
 public:
  SNUG_DEVICE Row(const Matrix& matrix, const Piece& piece, uint32_t output, Work work)
      : matrix_(matrix), coding_(matrix.coding), band_(piece.band), work_(work) {
    output -= piece.band_output;
    row_ = piece.band_row + (piece.is_interleaved != 0 ? output / 8 * kTileRows + output % 8 : output);
  }

  // In a group of each plane. An e2m1's factor is FP8 over 256.
  SNUG_DEVICE void set_number(uint32_t part, uint32_t unit_group, uint32_t factor_group, float unit,
                              float factor) const {
    const bool is_e2m1 = coding_.kind == Kind::e2m1;
    if (work_ == Work::measure) {
      const float most = is_e2m1 ? 2 : larger(fabsf(factor), 1.0F) * kMostLevel;
      return atomic_max(matrix_.tops + row_, band_ << kTopBits | exponent_of(unit * most));
    }
    const uint32_t top = matrix_.tops[row_] & kTopMask;
    unit *= scale_into_f16(top);
    if (is_e2m1 && factor == kIsInUnit) {
      factor = unit * 0x1p-13F;
      unit = top < kTopMask ? 0x1p13F : INFINITY;
    }
    reinterpret_cast<uint16_t*>(matrix_.low)[index_in(coding_.units, unit_group, part)] = to_f16(unit);
    if (coding_.factors.parts == 0 || part < coding_.first_factor_part) return;
    set_factor(part, factor_group,
               is_e2m1 ? (to_f16(factor) >> 7 & 127) | (to_f16(factor) >> 8 & 128)
                       : static_cast<int32_t>(factor) + kFactorZero);
  }

  SNUG_DEVICE void set_factor(uint32_t part, uint32_t group, uint32_t byte) const {
    reinterpret_cast<uint8_t*>(
        matrix_.extra)[index_in(coding_.factors, group, part - coding_.first_factor_part)] = byte;
  }

  SNUG_DEVICE void add_code(uint32_t input, uint32_t code) const {
    const uint32_t bits = coding_.bits;
    uint32_t* const step = reinterpret_cast<uint32_t*>(matrix_.high) +
                           (size_t{row_ / kTileRows} * matrix_.steps + input / kStepInputs) * bits * 32;
    const uint32_t lane = row_ % 8 * 4 + input % 8 / 2;
    const uint32_t j = input % kStepInputs / 16 * 2 + row_ / 8 % 2;
    const uint32_t shift = input / 8 % 2 * 8 + input % 2 * 16;
    if (bits == 8) return atomic_or(step + j / 4 * 128 + lane * 4 + j % 4, code << shift);
    const uint32_t nibble_shift =
        coding_.kind == Kind::table ? input / 8 % 2 * 16 + j % 2 * 8 + input % 2 * 4 : shift + j % 2 * 4;
    if ((bits & 4) != 0) atomic_or(step + lane * 4 + j / 2, (code & 15) << nibble_shift);
    if ((bits & 2) != 0)
      atomic_or(step + two_bits_start(bits) / 4 + lane * 2 + j / 4, (code >> (bits & 4) & 3)
                                                                        << (shift + j % 4 * 2));
    if ((bits & 1) != 0)
      atomic_or(step + one_bit_start(bits) / 4 + lane, (code >> (bits & 6)) << (shift + j));
  }

  SNUG_DEVICE void set_block_word(uint32_t block, uint32_t index, uint32_t word) const {
    const size_t first = (size_t{row_ / kTileRows} * (matrix_.steps / 4) + block) * coding_.block_words;
    reinterpret_cast<uint32_t*>(matrix_.high)[(first + index) * kTileRows + row_ % kTileRows] = word;
  }

 private:
  [[nodiscard]] SNUG_DEVICE size_t index_in(const ScalePlane& plane, uint32_t group, uint32_t part) const {
    return 2 * pair_index(plane, row_ / kTileRows, group, part, row_ % 8) + row_ / 8 % 2;
  }

  const Matrix& matrix_;
  const Coding& coding_;
  uint32_t band_;
  Work work_;
  uint32_t row_;
};

// The thread's output, and its place among so many across. Neighbours read neighbouring bytes.
SNUG_DEVICE bool find_place(const Piece& piece, uint32_t across, uint32_t& output, uint32_t& place) {
  const uint32_t index = block_x() * kThreads + thread_number();
  output = piece.first_output + (piece.is_input_major != 0 ? index % piece.outputs : index / across);
  place = piece.is_input_major != 0 ? index / piece.outputs : index % across;
  return index < piece.outputs * across;
}

// Calls visit(Format{}, block, the input's place in it).
template <typename Visit>
SNUG_DEVICE void visit_block(const CodeArguments& in, uint32_t output, uint32_t input, bool hides_factors,
                             const Visit& visit) {
  const std::byte* const line = in.stored.data + size_t{output - in.stored.first_line} * in.stored.line_bytes;
  visit_format(blocks::All{}, in.matrix.coding.block_format, [&](auto text) {
    constexpr uint32_t kInputs = decltype(text)::kLayout.inputs;
    constexpr uint32_t kBytes = decltype(text)::kLayout.bytes;
    visit(text, FileBlock{{}, line + input / kInputs * kBytes, hides_factors}, input % kInputs);
  });
}

SNUG_DEVICE uint32_t block_code(const CodeArguments& in, uint32_t output, uint32_t input) {
  uint32_t code = 0;
  visit_block(in, output, input, false, [&](auto text, const FileBlock& block, uint32_t place) {
    using Text = decltype(text);
    constexpr uint32_t kRunInputs = Text::kLayout.run_inputs;
    if constexpr (std::is_base_of_v<blocks::Nf4, Text>) {
      code = Text::code(block, place) & 15;
    } else if constexpr (!kIsRaw<Text> && !Text::kLayout.is_float) {
      if constexpr (Text::kLayout.is_interleaved) place = place / 8 * 8 + place % 2 * 4 + place % 8 / 2;
      code = Text::codes(block, place / kRunInputs, place % kRunInputs / 4 * 4) >> place % 4 * 8 & 255;
    }
  });
  return code;
}

// The scale and the offset of the 16 inputs from there, if the block holds them.
SNUG_DEVICE void set_block_numbers(const CodeArguments& in, const Row& row, uint32_t output, uint32_t input) {
  const Coding& coding = in.matrix.coding;
  float wholes[2] = {};
  float units[2] = {};
  uint32_t parts = 0;
  SNUG_UNROLL_BY(1)
  for (uint32_t hides = 0; hides < 2; ++hides) {
    wholes[0] = units[0];
    wholes[1] = units[1];
    visit_block(in, output, input, hides != 0, [&](auto text, const FileBlock& block, uint32_t place) {
      using Text = decltype(text);
      constexpr uint32_t kRunInputs = Text::kLayout.run_inputs;
      if constexpr (!Text::kLayout.has_scales_outside) {
        units[0] = Text::scale(block, place / kRunInputs);
        if constexpr (Text::kLayout.has_offsets) units[1] = Text::offset(block, place / kRunInputs);
        parts = Text::kLayout.has_offsets ? 2 : 1;
      }
    });
  }
  SNUG_UNROLL
  for (uint32_t part = 0; part < 2; ++part) {
    if (part >= parts) break;
    // The product of a unit and a factor is exact, and so is this.
    const float ratio = wholes[part] / units[part];
    const bool is_e2m1 = coding.kind == Kind::e2m1;  // Its text has levels that are doubled.
    row.set_number(part, group_of_run(coding.units, input / 16), group_of_run(coding.factors, input / 16),
                   is_e2m1 ? 2 * kE2m1Unit * units[part] : units[part],
                   is_e2m1                      ? kIsInUnit
                   : fabsf(ratio) <= kMostLevel ? ratio
                                                : 1);
  }
}

// Each of a block's eight threads copies every eighth word.
SNUG_DEVICE void copy_block(const CodeArguments& in, const Row& row, uint32_t output, uint32_t run) {
  constexpr uint32_t kRuns = kRawBlockInputs / kCodeRunInputs;
  const uint32_t bytes = in.stored.line_bytes / (in.matrix.steps / 4);
  for (uint32_t word = run % kRuns; word < in.matrix.coding.block_words; word += kRuns)
    row.set_block_word(run / kRuns, word,
                       field_at(in.stored, output, 8 * (run / kRuns * bytes + 4 * word), 32));
}

SNUG_DEVICE uint32_t stored_code(const CodeArguments& in, uint32_t output, uint32_t input) {
  const uint32_t bits = in.matrix.coding.bits;
  if (in.source == Stored::blocks) return block_code(in, output, input);
  if (in.source == Stored::gptq) {
    // A code of three bits may straddle two words, which may come in different pieces.
    const uint32_t bit = input * bits;
    const auto byte = [&](uint32_t at) { return byte_at(in.stored, at / 4, 4 * output + at % 4); };
    return (byte(bit / 8) | byte(bit / 8 + 1) << 8) >> bit % 8 & ((1U << bits) - 1);
  }
  const bool is_awq = in.source == Stored::awq;
  const uint32_t place = is_awq ? output / 8 * 8 + output % 2 * 4 + output % 8 / 2 : input;
  return field_at(in.stored, is_awq ? input : output, place * bits, bits) ^
         (in.source == Stored::signed_rows ? 128 : 0);
}

// As the processor rounds, in cpu/kernels/narrow.h.
SNUG_DEVICE void quantise(const CodeArguments& in, const Row& row, uint32_t output, uint32_t run) {
  const auto weight = [&](uint32_t input) {
    const uint32_t bits = in.float_form == Form::f32 ? 32 : 16;
    const bool is_turned = in.piece.is_input_major != 0;
    return number_of(in.float_form, field_at(in.stored, is_turned ? input : output,
                                             uint64_t{is_turned ? output : input} * bits, bits));
  };
  const uint32_t first = run * kCodeRunInputs;
  float extreme = 0;
  float damage = 0;  // NaN if any weight is not finite.
  SNUG_UNROLL_BY(1)
  for (uint32_t input = first; input < first + kCodeRunInputs; ++input) {
    const float value = weight(input);
    extreme = fabsf(value) > fabsf(extreme) ? value : extreme;
    damage += value * 0;
  }
  const bool is_byte = in.matrix.coding.bits == 8;
  const auto zero = static_cast<float>(in.matrix.coding.zero);
  const float scale = is_byte ? fabsf(extreme) / 127 : extreme / -zero;
  const float inverse = fabsf(extreme) > 1e-30F ? 1 / scale : 0;
  row.set_number(0, run, 0, from_f16(to_finite_f16(scale + damage)), 1);
  if (in.work == Work::measure || damage != 0) return;
  SNUG_UNROLL_BY(1)
  for (uint32_t input = first; input < first + kCodeRunInputs; ++input) {
    const float scaled = weight(input) * inverse;
    row.add_code(input, is_byte ? static_cast<int32_t>(scaled + copysignf(0.49999997F, scaled)) + 128
                                : static_cast<int32_t>(smaller(scaled + (zero + 0.5F), 2 * zero - 1)));
  }
}

SNUG_KERNEL(kThreads, 1) lay_out_codes(SNUG_ARGUMENTS CodeArguments in) {
  const Piece& piece = in.piece;
  const uint32_t first_run = piece.first_column / kCodeRunInputs;
  const uint32_t end = piece.first_column + piece.columns;
  uint32_t output = 0;
  uint32_t run = 0;
  if (!find_place(piece, (end - 1) / kCodeRunInputs + 1 - first_run, output, run)) return;
  run += first_run;
  const Row row(in.matrix, piece, output, in.work);
  if (in.source == Stored::floats) return quantise(in, row, output, run);
  if (in.matrix.coding.kind == Kind::blocks && in.work == Work::lay_out)
    return copy_block(in, row, output, run);
  SNUG_UNROLL_BY(1)
  for (uint32_t input = larger(run * kCodeRunInputs, piece.first_column);
       input < smaller((run + 1) * kCodeRunInputs, end); input += in.work == Work::measure ? 16 : 1) {
    if (in.source == Stored::blocks && input % 16 == 0) set_block_numbers(in, row, output, input);
    if (in.work == Work::lay_out)
      row.add_code(in.positions != nullptr ? in.positions[input] : input, stored_code(in, output, input));
  }
}

SNUG_KERNEL(kThreads, 1) lay_out_companion(SNUG_ARGUMENTS CompanionArguments in) {
  using Number = CompanionShape::Kind;
  const CompanionShape& shape = in.shape;
  uint32_t output = 0;
  uint32_t group = 0;
  if (!find_place(in.piece, in.piece.columns, output, group)) return;
  group += in.piece.first_column;
  const Row row(in.matrix, in.piece, output, in.work);
  const uint64_t first_bit = shape.first_bit(output, group);
  const uint32_t bits = field_at(in.stored, 0, first_bit, shape.bits);
  if (shape.holds_zeros()) {
    const uint32_t zero = (bits + in.zero_offset) & ((1U << shape.bits) - 1);
    return row.set_factor(1, group, kFactorZero + in.matrix.coding.zero - zero);
  }
  if (shape.kind == Number::fp8)
    return row.set_number(0, 0, group, in.multiplier * 256 * kE2m1Unit, from_f16(fp8_pair(bits << 8)));
  float scale = number_of(shape.kind == Number::f16    ? Form::f16
                          : shape.kind == Number::bf16 ? Form::bf16
                                                       : Form::f32,
                          bits);
  if (shape.kind == Number::e8m0) scale = bits == 0 ? 0x1p-127F : float_of(bits << 23);
  if (shape.kind == Number::nested) {
    scale = float_of(in.matrix.fixes[kLevelWords + bits]) *
                float_of(field_at(in.nested_scales, 0, first_bit / 8 / in.nested_size * 32, 32)) +
            in.nested_offset;
  }
  if (in.matrix.coding.kind == Kind::e2m1) return row.set_number(0, 0, group, scale * kE2m1Unit, kIsInUnit);
  row.set_number(0, group, 0, scale * in.multiplier, 1);
}

SNUG_KERNEL(kReorderColumns, 1) reorder(SNUG_ARGUMENTS ReorderArguments in) {
  const uint32_t row = block_x();
  if (!start_block(row < *in.rows)) return;
  const uint32_t column = block_y() * kReorderColumns + thread_number();
  if (column == 0) in.out.scales[row] = in.x.scales[row];
  if (column >= in.x.stride * kStepInputs) return;
  static_cast<uint16_t*>(
      in.out.data)[staged_index(in.out, row, column < in.width ? in.positions[column] : column)] =
      static_cast<const uint16_t*>(in.x.data)[staged_index(in.x, row, column)];
}

}  // namespace

Kernel<CodeArguments> codes_kernel() { return {lay_out_codes, kThreads}; }
Kernel<CompanionArguments> companion_kernel() { return {lay_out_companion, kThreads}; }
Kernel<ReorderArguments> reorder_kernel() { return {reorder, kReorderColumns}; }

}  // namespace snug::cuda
