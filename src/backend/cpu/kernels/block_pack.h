#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/pack.h"

// Getting inputs and scales ready for the products with block formats.
//
// Integer codes meet inputs rounded to int16. A staged run holds those in the order that unpacking leaves the
// codes in, and then its RunFigures. For byte_product.h it holds their low bytes and then their high ones.
namespace snug::cpu {

template <typename Lanes>
struct ByteFormat : F32Format<Lanes> {
  static constexpr size_t kElementBytes = 1;
};

// Winograd's inner product adds a code of up to 255 to each input.
inline constexpr float kLargestInput = 32767 - 255;

template <size_t kRunInputs>
SNUG_INLINE void stage_shorts(const int16_t* rounded, bool is_interleaved, std::byte* staged) {
  using Eight = uint16_t __attribute__((vector_size(16)));
  SNUG_UNROLL
  for (size_t at = 0; at < kRunInputs; at += 8) {
    const auto v = load<Eight>(rounded + at);
    store(is_interleaved ? Eight{v[0], v[4], v[2], v[6], v[1], v[5], v[3], v[7]}
                         : Eight{v[0], v[2], v[1], v[3], v[4], v[6], v[5], v[7]},
          staged + 2 * at);
  }
}

// Both bytes are signed, so a low one of 128 or more borrows from the high one.
template <size_t kRunInputs>
SNUG_INLINE void stage_bytes(const int16_t* rounded, bool is_interleaved, std::byte* staged) {
  using Shorts = uint16_t __attribute__((vector_size(32)));
  using Bytes = uint8_t __attribute__((vector_size(16)));
  SNUG_UNROLL
  for (size_t at = 0; at < kRunInputs; at += 16) {
    auto v = load<Shorts>(rounded + at);
    if (is_interleaved)
      v = Shorts{v[0], v[2],  v[4],  v[6],  v[1], v[3],  v[5],  v[7],
                 v[8], v[10], v[12], v[14], v[9], v[11], v[13], v[15]};
    store(__builtin_convertvector(v, Bytes), staged + at);
    store(__builtin_convertvector((v + 128) >> 8, Bytes), staged + kRunInputs + at);
  }
}

template <typename Lanes, size_t kRunInputs, bool kAsBytes = false>
void stage_runs(const BlockLayout& layout, const float* x, size_t inputs, std::byte* staged) {
  using Floats = typename Lanes::Floats;
  const bool is_interleaved = layout.is_interleaved;
  const bool has_offsets = layout.has_offsets;
  const auto zero = static_cast<int32_t>(layout.zero);
  float last_run[kRunInputs] = {};
  for (size_t first = 0; first < inputs;
       first += kRunInputs, x += kRunInputs, staged += 2 * kRunInputs + sizeof(RunFigures)) {
    if (inputs - first < kRunInputs)
      x = static_cast<float*>(std::memcpy(last_run, x, (inputs - first) * sizeof(float)));
    Floats magnitudes{};
    SNUG_UNROLL
    for (size_t at = 0; at < kRunInputs; at += Lanes::kCount)
      magnitudes = larger(magnitudes, larger(load<Floats>(x + at), -load<Floats>(x + at)));
    const float largest = largest_lane<Lanes>(magnitudes);
    const float inverse = largest > 1e-30F ? kLargestInput / largest : 0;
    Floats sums{};
    int16_t rounded[kRunInputs];
    SNUG_UNROLL
    for (size_t at = 0; at < kRunInputs; at += Lanes::kCount) {
      // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
      const Floats shifted = load<Floats>(x + at) * inverse + 0x1.8p23F;
      Lanes::store_u16(bits_as<typename Lanes::Words>(shifted), reinterpret_cast<std::byte*>(rounded + at));
      sums += shifted - 0x1.8p23F;
    }
    // A NaN among the inputs reaches the sum, and by way of that the scale.
    const float sum = sum_of_lanes<Lanes>(sums);
    const float scale = largest * (1 / kLargestInput) + sum * 0;
    const int32_t whole_sum = bits_as<int32_t>(sum + 0x1.8p23F) & 0x7fffff;
    const auto from_zero = static_cast<uint32_t>((0x400000 - whole_sum) * zero);
    uint32_t halves_dot = 0;
    if constexpr (kAsBytes) {
      stage_bytes<kRunInputs>(rounded, is_interleaved, staged);
    } else {
      stage_shorts<kRunInputs>(rounded, is_interleaved, staged);
      for (size_t i = 0; i < kRunInputs / 2; ++i) halves_dot += rounded[i] * rounded[kRunInputs / 2 + i];
    }
    store(RunFigures{scale, has_offsets ? bits_as<uint32_t>(scale * sum) : from_zero, from_zero - halves_dot},
          staged + 2 * kRunInputs);
  }
}

template <typename Lanes>
void stage_for_blocks(const BlockLayout& layout, const float* x, size_t inputs, std::byte* staged) {
  if (layout.is_float) {
    std::memcpy(staged, x, inputs * sizeof(float));
    std::memset(staged + inputs * sizeof(float), 0, (0 - inputs) % layout.run_inputs * sizeof(float));
  } else {
    (layout.run_inputs == 16 ? stage_runs<Lanes, 16> : stage_runs<Lanes, 32>)(layout, x, inputs, staged);
  }
}

template <typename Lanes>
void stage_as_bytes(const BlockLayout& layout, const float* x, size_t inputs, std::byte* staged) {
  (layout.run_inputs == 16 ? stage_runs<Lanes, 16, true> : stage_runs<Lanes, 32, true>)(layout, x, inputs,
                                                                                        staged);
}

template <typename Lanes>
void spread_scales(const RawBlock& block, const Encoding& encoding, float* table, size_t stride) {
  using Words = typename Lanes::Words;
  constexpr size_t kPieceBytes = 64;
  const uint32_t bits = encoding.bits;
  const bool is_f16 = &encoding == &kF16;
  const bool is_fp8 = bits == 8 && &encoding != &kE8m0;
  const size_t row_bytes = block.inputs * bits / 8;
  alignas(kStepBytes) std::byte strip[kPieceBytes * kStripRows];
  for (size_t first = 0; first < row_bytes; first += kPieceBytes) {
    const size_t bytes = smaller(kPieceBytes, row_bytes - first);
    pack_output_major<ByteFormat<Lanes>>({block.data + first, block.line_bytes, block.outputs, bytes}, strip,
                                         0);
    for (uint32_t bit = 0; bit < 8 * bytes; bit += bits, table += stride) {
      SNUG_UNROLL
      for (size_t row = 0; row < kStripRows; row += Lanes::kCount) {
        const Words field = load<Words>(strip + bit / 32 * kStepBytes + 4 * row) >> (bit % 32);
        if (is_f16) {
          store(low_halves_as_f16<Lanes>(field), table + row);
        } else if (is_fp8) {
          store(low_halves_as_f16<Lanes>((field & 127U) << 7 | (field & 128U) << 8) * 256.0F, table + row);
        } else {
          store(bits == 8 ? larger((field & 255U) << 23, 0x400000U | Words{}) : field << (32 - bits),
                table + row);
        }
      }
    }
  }
}

}  // namespace snug::cpu
