#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/formats.h"

// Getting codes and their groups ready for the products.
namespace snug::cpu {

// The next shares along a row are likely to be this thread's too, and the processor cannot guess that.
inline constexpr size_t kPrefetchOutputs = 128;

// One vector of a strip's fields of at most four bits, each at the bottom of its word, under leftover bits.
// Eight outputs' fields take `bits` bytes, and four bytes are read for them.
template <typename Lanes>
SNUG_INLINE typename Lanes::Words spread_fields(const std::byte* fields, uint32_t bits, size_t row,
                                                bool in_awq_order) {
  using Words = typename Lanes::Words;
  const Words output = lane_numbers<Lanes>() + static_cast<uint32_t>(row);
  const Words word = output < 8U ? load<uint32_t>(fields) | Words{} : load<uint32_t>(fields + bits) | Words{};
  return word >> (in_awq_order ? (output & 1U) << 4 | (output & 6U) << 1 : (output & 7U) * bits);
}

// Into GPTQ's order, which is that of a strip.
template <typename Lanes>
void pack_awq(const RawBlock& block, std::byte* strips, size_t strip_stride_bytes) {
  constexpr size_t kRunBytes = kStripRows / 2;
  for (size_t input = 0; input < block.inputs; input += 8, strips += kStepBytes) {
    const size_t line_count = smaller<size_t>(8, block.inputs - input);
    for (size_t first = 0; first < block.outputs; first += kStripRows) {
      const std::byte* lines = block.data + input * block.line_bytes + first / 2;
      size_t line_bytes = block.line_bytes;
      if (first % kPrefetchOutputs == 0) {
        for (size_t line = 16; line < 24; ++line) __builtin_prefetch(lines + line * line_bytes, 0, 2);
      }
      std::byte edge[8 * kRunBytes];
      if (line_count < 8 || first + kStripRows > block.outputs) {
        std::memset(edge, 0, sizeof(edge));
        const size_t bytes = smaller(kRunBytes, (block.outputs - first) / 2);
        for (size_t line = 0; line < line_count; ++line)
          std::memcpy(edge + line * kRunBytes, lines + line * line_bytes, bytes);
        lines = edge;
        line_bytes = kRunBytes;
      }
      SNUG_UNROLL
      for (size_t row = 0; row < kStripRows; row += Lanes::kCount) {
        typename Lanes::Words words{};
        SNUG_UNROLL
        for (uint32_t line = 0; line < 8; ++line)
          words |=
              spread_fields<Lanes>(lines + line * line_bytes, 4, row, true) << 4 * line & 15U << 4 * line;
        store(words, strips + first / kStripRows * strip_stride_bytes + 4 * row);
      }
    }
  }
}

// One strip's entry in a group table.
template <typename Lanes, typename LoadScales>
SNUG_INLINE void decode_group(LoadScales load_scales, const std::byte* zeros, uint32_t bits,
                              bool in_awq_order, uint32_t zero_offset, float* table) {
  SNUG_UNROLL
  for (size_t row = 0; row < kStripRows; row += Lanes::kCount) {
    const typename Lanes::Words stored =
        bits == 8 ? Lanes::load_u8(zeros + row) : spread_fields<Lanes>(zeros, bits, row, in_awq_order);
    const typename Lanes::Floats scale = load_scales(row);
    store(scale, table + row);
    store(-scale * to_floats<Lanes>((stored + zero_offset) & ((1U << bits) - 1)), table + kStripRows + row);
  }
}

template <typename Lanes>
void decode_groups(const RawGroups& groups, float* table) {
  const bool in_awq_order = groups.encoding->codes->packs_along_outputs;
  const uint32_t zero_offset = groups.encoding->codes->zero_offset;
  const uint32_t bits = groups.encoding->bits;
  const size_t scale_bytes = groups.scale_encoding->bits / 8;
  const size_t outputs = smaller(groups.strip_count * kStripRows, groups.row_outputs - groups.first_output);
  // Whole strips of the usual sort take a short cut, which matters when decoding.
  const size_t usual_outputs =
      bits == 4 && groups.scale_encoding == &kF16 ? outputs - outputs % kStripRows : 0;
  for (size_t group = 0; group < groups.group_count; ++group) {
    const size_t first = group * groups.row_outputs + groups.first_output;
    const std::byte* const scales = groups.scales + first * scale_bytes;
    const std::byte* const zeros = groups.zeros + first * bits / 8;
    const size_t ahead = larger(outputs, kPrefetchOutputs);
    for (size_t at = 0; at < outputs * scale_bytes; at += kStepBytes)
      __builtin_prefetch(scales + ahead * scale_bytes + at, 0, 2);
    for (size_t at = 0; at < outputs * bits / 8; at += kStepBytes)
      __builtin_prefetch(zeros + ahead * bits / 8 + at, 0, 2);
    size_t output = 0;
    for (; output < usual_outputs; output += kStripRows, table += GroupTable::kStripFloats) {
      decode_group<Lanes>([&](size_t row)
                              SNUG_INLINE_LAMBDA { return Lanes::load_f16(scales + 2 * (output + row)); },
                          zeros + output / 2, 4, in_awq_order, zero_offset, table);
    }
    for (; output < outputs; output += kStripRows, table += GroupTable::kStripFloats) {
      const size_t rows = smaller<size_t>(kStripRows, outputs - output);
      std::byte edge[kStripRows] = {};
      const std::byte* own_zeros = zeros + output * bits / 8;
      if (rows < kStripRows || bits == 3) {
        for (size_t i = 0; i < rows * bits / 8; ++i) edge[i] = own_zeros[i];
        own_zeros = edge;
      }
      const bool has_plain_scales = rows == kStripRows && groups.scale_encoding == &kF16;
      if (!has_plain_scales) {
        std::memset(table, 0, kStripRows * sizeof(float));
        groups.scale_encoding->decode(scales + output * scale_bytes, rows, table);
      }
      decode_group<Lanes>(
          [&](size_t row) SNUG_INLINE_LAMBDA {
            return has_plain_scales ? Lanes::load_f16(scales + 2 * (output + row))
                                    : load<typename Lanes::Floats>(table + row);
          },
          own_zeros, bits, in_awq_order, zero_offset, table);
    }
  }
}

}  // namespace snug::cpu
