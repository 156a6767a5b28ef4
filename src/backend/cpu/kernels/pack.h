#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/formats.h"

// Re-laying weights into strips, and inputs into rows that the products read.
namespace snug::cpu {

// Four steps of one strip, from four words of each of its rows.
template <typename Format>
SNUG_INLINE void pack_four_steps(const std::byte* rows, size_t line_bytes, size_t steps, std::byte* strip) {
  using Lanes = typename Format::Lanes;
  SNUG_UNROLL
  for (size_t row = 0; row < kStripRows; row += Lanes::kCount) {
    typename Lanes::Words words[4];
    Lanes::transpose(rows + row * line_bytes, line_bytes, words);
    SNUG_UNROLL
    for (size_t step = 0; step < 4; ++step) {
      if (step < steps) Format::store_words(words[step], strip + step * kStepBytes, row);
    }
  }
}

template <typename Format>
void pack_output_major(const RawBlock& block, std::byte* strips, size_t strip_stride_bytes) {
  constexpr size_t kRunBytes = 16;
  const size_t row_bytes = block.inputs * Format::kElementBytes;
  for (size_t first = 0; first < block.outputs; first += kStripRows, strips += strip_stride_bytes) {
    const std::byte* const rows = block.data + first * block.line_bytes;
    const size_t row_count = smaller<size_t>(kStripRows, block.outputs - first);
    size_t at = 0;
    for (; row_count == kStripRows && at + kRunBytes <= row_bytes; at += kRunBytes) {
      pack_four_steps<Format>(rows + at, block.line_bytes, 4, strips + at / 4 * kStepBytes);
    }
    if (at > 0 && at < row_bytes && row_bytes % 4 == 0) {
      // The last words, and some before them over again.
      at = row_bytes - kRunBytes;
      pack_four_steps<Format>(rows + at, block.line_bytes, 4, strips + at / 4 * kStepBytes);
      continue;
    }
    for (; at < row_bytes; at += kRunBytes) {
      const size_t bytes = smaller(kRunBytes, row_bytes - at);
      std::byte edge[kStripRows * kRunBytes] = {};
      for (size_t row = 0; row < row_count; ++row) {
        std::memcpy(edge + row * kRunBytes, rows + row * block.line_bytes + at, bytes);
      }
      pack_four_steps<Format>(edge, kRunBytes, (bytes + 3) / 4, strips + at / 4 * kStepBytes);
    }
  }
}

// One step of one strip, from one or two lines.
template <typename Format>
SNUG_INLINE void pack_step(const std::byte* lines, size_t line_bytes, std::byte* step) {
  using Lanes = typename Format::Lanes;
  SNUG_UNROLL
  for (size_t row = 0; row < kStripRows; row += Lanes::kCount) {
    const std::byte* const at = lines + row * Format::kElementBytes;
    if constexpr (Format::kElementBytes == 4) {
      Format::store_words(load<typename Lanes::Words>(at), step, row);
    } else {
      Format::store_words(Lanes::load_u16(at) | Lanes::load_u16(at + line_bytes) << 16, step, row);
    }
  }
}

template <typename Format>
void pack_input_major(const RawBlock& block, std::byte* strips, size_t strip_stride_bytes) {
  constexpr size_t kLinesPerStep = 4 / Format::kElementBytes;
  constexpr size_t kRunBytes = kStripRows * Format::kElementBytes;
  for (size_t line = 0; line < block.inputs; line += kLinesPerStep, strips += kStepBytes) {
    const size_t line_count = smaller(kLinesPerStep, block.inputs - line);
    for (size_t first = 0; first < block.outputs; first += kStripRows) {
      const std::byte* const lines = block.data + line * block.line_bytes + first * Format::kElementBytes;
      const size_t row_count = smaller<size_t>(kStripRows, block.outputs - first);
      std::byte* const step = strips + first / kStripRows * strip_stride_bytes;
      // Lines are far apart, so the processor cannot guess what the next shares will read.
      for (size_t i = 0; i < line_count; ++i)
        __builtin_prefetch(lines + i * block.line_bytes + 8 * kRunBytes, 0, 2);
      if (line_count == kLinesPerStep && row_count == kStripRows) {
        pack_step<Format>(lines, block.line_bytes, step);
        continue;
      }
      std::byte edge[kLinesPerStep * kRunBytes] = {};
      for (size_t i = 0; i < line_count; ++i) {
        std::memcpy(edge + i * kRunBytes, lines + i * block.line_bytes, row_count * Format::kElementBytes);
      }
      pack_step<Format>(edge, kRunBytes, step);
    }
  }
}

template <typename Format>
void widen_strip(const std::byte* strip, size_t steps, std::byte* f32_strip) {
  for (size_t step = 0; step < steps; ++step, strip += kStepBytes) {
    SNUG_UNROLL
    for (size_t part = 0; part < Format::kParts; ++part, f32_strip += kStepBytes) {
      SNUG_UNROLL
      for (size_t row = 0; row < kStripRows; row += Format::Lanes::kCount) {
        store(Format::weights(strip, row, part), f32_strip + 4 * row);
      }
    }
  }
}

template <typename Format>
inline constexpr size_t kStagedInputBytes = Format::kParts * Format::kElementBytes;

template <typename Format>
void stage_inputs(const float* x, size_t inputs, std::byte* staged) {
  using Lanes = typename Format::Lanes;
  for (size_t at = 0; at < inputs; at += Lanes::kCount) {
    const auto vector = keep_first<Lanes>(load<typename Lanes::Floats>(x + at), inputs - at, 0);
    Format::stage(vector, staged + at * kStagedInputBytes<Format>);
  }
}

}  // namespace snug::cpu
