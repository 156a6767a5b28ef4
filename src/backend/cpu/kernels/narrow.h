#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/formats.h"
#include "encoding/q6_0.h"

// Rounding weights to a narrower encoding, for users who ask for that and for a draft copy. Nothing is fused,
// so that every path rounds alike.
namespace snug::cpu {

// As round_to_f16().
template <typename Lanes>
SNUG_INLINE typename Lanes::Words f16_bits(typename Lanes::Floats values) {
  using Words = typename Lanes::Words;
  const Words bits = bits_as<Words>(values) & 0x7fffffffU;
  const auto magnitude = bits_as<typename Lanes::Floats>(bits);
  const Words normal = (bits - ((127U - 15) << 23) + 0xfffU + (bits >> 13 & 1U)) >> 13;
  const Words finite =
      magnitude < 0x1p-14F ? bits_as<Words>(magnitude + 0.5F) & 0x7ffU : smaller(normal, 0x7bffU | Words{});
  return bits > 0x7f800000U ? 0x7e00U | Words{} : finite | (bits_as<Words>(values) >> 16 & 0x8000U);
}

// As round_to_bf16().
template <typename Lanes>
SNUG_INLINE typename Lanes::Words bf16_bits(typename Lanes::Floats values) {
  using Words = typename Lanes::Words;
  const auto bits = bits_as<Words>(values);
  return (bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U | Words{} : (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
}

template <typename Lanes>
void narrow_to_halves(const std::byte* strip, size_t inputs, bool to_f16, std::byte* to) {
  using Floats = typename Lanes::Floats;
  for (size_t input = 0; input < inputs; input += 2, strip += 2 * kStepBytes, to += kStepBytes) {
    for (size_t row = 0; row < kStripRows; row += Lanes::kCount) {
      const auto first = load<Floats>(strip + 4 * row);
      const Floats second = input + 1 < inputs ? load<Floats>(strip + kStepBytes + 4 * row) : Floats{};
      if (to_f16) {
        F16Format<Lanes>::store_words(f16_bits<Lanes>(first) | f16_bits<Lanes>(second) << 16, to, row);
      } else {
        store(bf16_bits<Lanes>(first) | bf16_bits<Lanes>(second) << 16, to + 4 * row);
      }
    }
  }
}

// Returns the end of what it wrote.
template <typename Words>
SNUG_INLINE Words* write_six_bits(const Words (&codes)[32], Words* halves) {
  Words pairs[8][2];
  for (uint32_t i = 0; i < 32; i += 2)
    pairs[blocks::Q60::set_of(i)][i / 2 % 2] = codes[i] | codes[i + 1] << 8;
  for (size_t set = 0; set < 8; ++set) {
    for (size_t half = 0; half < 2 && set % 4 < 3; ++half)
      *halves++ = pairs[set][half] | (pairs[set | 3][half] >> set % 4 * 2 & 0x0303U) << 6;
  }
  return halves;
}

// A block of Q4_0, Q5_0, Q6_0 or Q8_0 for each of a vector's rows, as 16-bit halves, rounded as ggml's own
// quantiser rounds. Returns the end of what it wrote.
template <typename Lanes>
typename Lanes::Words* quantise_block(const typename Lanes::Floats (&weights)[32], uint32_t bits,
                                      typename Lanes::Words* halves) {
  using Floats = typename Lanes::Floats;
  using Words = typename Lanes::Words;
  using Integers = decltype(Words{} < Words{});
  Floats extreme{};
  Floats largest{};
  Floats damage{};  // NaN if any weight is not finite.
  for (const Floats weight : weights) {
    const Floats magnitude = larger(weight, -weight);
    extreme = magnitude > largest ? weight : extreme;
    largest = larger(magnitude, largest);
    damage += weight * 0;
  }
  const auto zero = static_cast<float>(1U << (bits - 1));
  const Floats scale = bits < 8 ? extreme / -zero : largest / 127;
  const Floats inverse = largest > 1e-30F ? 1 / scale : Floats{};
  *halves++ = f16_bits<Lanes>(scale + damage);
  if (bits == 8) {
    const auto byte = [&](size_t i) {
      const Floats scaled = weights[i] * inverse;
      const auto half =
          bits_as<Floats>((bits_as<Words>(scaled) & 0x80000000U) | bits_as<uint32_t>(0.49999997F));
      return bits_as<Words>(__builtin_convertvector(scaled + half, Integers)) & 255U;
    };
    for (size_t i = 0; i < 32; i += 2) *halves++ = byte(i) | byte(i + 1) << 8;
    return halves;
  }
  Words codes[32];
  for (size_t i = 0; i < 32; ++i) {
    codes[i] = bits_as<Words>(__builtin_convertvector(
        smaller(weights[i] * inverse + (zero + 0.5F), splat<Lanes>(2 * zero - 1)), Integers));
  }
  if (bits == 6) return write_six_bits(codes, halves);
  for (size_t first = 0; bits == 5 && first < 32; first += 16) {
    Words fifth_bits{};
    for (uint32_t i = 0; i < 16; ++i) fifth_bits |= codes[first + i] >> 4 << i;
    *halves++ = fifth_bits;
  }
  for (size_t i = 0; i < 16; i += 2) {
    *halves++ = ((codes[i] | codes[i + 1] << 8) & 0x0f0fU) | ((codes[i + 16] | codes[i + 17] << 8) & 0x0f0fU)
                                                                 << 4;
  }
  return halves;
}

// Two blocks at a time, since those end on a word.
template <typename Format>
void narrow_to_blocks(const std::byte* strip, size_t inputs, uint32_t bits, std::byte* to) {
  using Lanes = typename Format::Lanes;
  for (size_t row = 0; row < kStripRows; row += Lanes::kCount) {
    std::byte* step = to + 4 * row;
    for (size_t first = 0; first < inputs; first += 64) {
      typename Lanes::Words halves[35];
      typename Lanes::Words* end = halves;
      for (size_t block = first; block < smaller(first + 64, inputs); block += 32) {
        typename Lanes::Floats weights[32];
        SNUG_UNROLL
        for (size_t i = 0; i < 32; ++i)
          weights[i] = Format::weights(strip + (block / Format::kParts + i / Format::kParts) * kStepBytes,
                                       row, i % Format::kParts);
        end = quantise_block<Lanes>(weights, bits, end);
      }
      *end = typename Lanes::Words{};
      for (const auto* half = halves; half < end; half += 2, step += kStepBytes)
        store(half[0] | half[1] << 16, step);
    }
  }
}

template <typename Lanes>
void narrow(const Encoding& from, const std::byte* strip, size_t inputs, const Encoding& to,
            std::byte* narrow_strip) {
  if (to.blocks == nullptr) return narrow_to_halves<Lanes>(strip, inputs, &to == &kF16, narrow_strip);
  const auto kernel = &from == &kF32   ? narrow_to_blocks<F32Format<Lanes>>
                      : &from == &kF16 ? narrow_to_blocks<F16Format<Lanes>>
                                       : narrow_to_blocks<Bf16Format<Lanes>>;
  kernel(strip, inputs, to.bits, narrow_strip);
}

}  // namespace snug::cpu
