#pragma once

#include "backend/cpu/kernels/block_product.h"

// Products of block formats by many tokens, with Winograd's inner product:
//   a x + b y = (a + y)(b + x) - a b - x y
// where a and b are codes, and x and y inputs. a b is the same for every token and x y for every row, so a
// multiplication is traded for two additions. That pays where adders outnumber multipliers. The sums are
// integers, so the bits are those of block_product.h.
namespace snug::cpu {

// Widens the product's strip, as one of the two at `widened`.
template <typename Lanes, typename Format>
void widen_blocks(const BlockProduct& product, std::byte* widened) {
  using Words = typename Lanes::Words;
  constexpr size_t kPairs = Format::kLayout.run_inputs / 2;
  for_each_run<Lanes, Format>(
      product, [widened](StripBlock<Lanes> block, uint32_t run, const RunScales<Lanes>& scales, size_t index,
                         size_t row) SNUG_INLINE_LAMBDA {
        std::byte* const to = widened + index * widened_run_bytes(Format::kLayout) + 4 * row;
        Words row_term{};
        SNUG_UNROLL
        for (uint32_t pair = 0; pair < kPairs / 2; ++pair) {
          const Words first = unpack_pair<Format>(block, run, pair);
          const Words second = unpack_pair<Format>(block, run, kPairs / 2 + pair);
          store(first, to + 2 * pair * kWidenedStepBytes);
          store(second, to + (2 * pair + 1) * kWidenedStepBytes);
          row_term = Lanes::add_dots(row_term, first, second);
        }
        store(row_term, to + kPairs * kWidenedStepBytes);
        store(scales.scale, to + (kPairs + 1) * kWidenedStepBytes);
        if constexpr (Format::kLayout.has_offsets)
          store(scales.offset, to + (kPairs + 2) * kWidenedStepBytes);
      });
}

// The last token stands in for any that a group lacks.
template <typename Lanes, uint32_t kRunInputs, bool kHasOffsets>
SNUG_NO_INLINE void multiply_widened_group(const WidenedProduct& product, size_t first_token) {
  using Floats = typename Lanes::Floats;
  using Words = typename Lanes::Words;
  constexpr BlockLayout kLayout = {.run_inputs = kRunInputs, .has_offsets = kHasOffsets};
  constexpr size_t kPairs = kRunInputs / 2;
  constexpr size_t kTokens = WidenedProduct::kTokensAtOnce;
  constexpr size_t kVectors = WidenedProduct::kStrips * kStripRows / Lanes::kCount;
  const size_t tokens = smaller(kTokens, product.tokens - first_token);
  const size_t vectors = product.strip_count * kStripRows / Lanes::kCount;
  const auto place_of = [&](size_t token, size_t v) SNUG_INLINE_LAMBDA {
    return product.out + (first_token + token) * product.out_stride + v * Lanes::kCount;
  };

  const std::byte* x[kTokens];
  Floats sums[kTokens][kVectors];
  SNUG_UNROLL
  for (size_t token = 0; token < kTokens; ++token) {
    x[token] = product.x + (first_token + smaller(token, tokens - 1)) * product.x_stride_bytes;
    SNUG_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      const bool is_read = product.accumulate && token < tokens && v < vectors;
      sums[token][v] = is_read ? load<Floats>(place_of(token, v)) : Floats{};
      __builtin_prefetch(place_of(token + kTokens, v));
    }
  }

  const std::byte* run = product.widened;
  const size_t end = product.runs * staged_run_bytes(kLayout);
  const size_t next_group_bytes = kTokens * product.x_stride_bytes;
  for (size_t at = 0; at != end; at += staged_run_bytes(kLayout), run += widened_run_bytes(kLayout)) {
    const auto step = [&](size_t index, size_t v) SNUG_INLINE_LAMBDA {
      return load<Words>(run + index * kWidenedStepBytes + v * sizeof(Words));
    };
    const auto input = [&](size_t token, size_t byte)
                           SNUG_INLINE_LAMBDA { return load<uint32_t>(x[token] + at + byte) | Words{}; };
    Words dots[kTokens][kVectors];
    SNUG_UNROLL
    for (size_t i = 0; i < kTokens * kVectors; ++i) {
      dots[i / kVectors][i % kVectors] =
          input(i / kVectors, 4 * kPairs + offsetof(RunFigures, winograd_start)) - step(kPairs, i % kVectors);
    }
    SNUG_UNROLL
    for (size_t pair = 0; pair < kPairs / 2; ++pair) {
      Words codes[2][kVectors];
      SNUG_UNROLL
      for (size_t i = 0; i < 2 * kVectors; ++i)
        codes[i / kVectors][i % kVectors] = step(2 * pair + i / kVectors, i % kVectors);
      SNUG_UNROLL
      for (size_t token = 0; token < kTokens; ++token) {
        const Words first = input(token, 4 * pair);
        const Words second = input(token, 4 * (kPairs / 2 + pair));
        SNUG_UNROLL
        for (size_t v = 0; v < kVectors; ++v)
          Lanes::add_dots_of_sums(dots[token][v], codes[0][v], second, codes[1][v], first);
      }
    }
    SNUG_UNROLL
    for (size_t token = 0; token < kTokens; ++token) {
      __builtin_prefetch(x[token] + at + next_group_bytes, 0, 2);
      const auto scale = bits_as<Floats>(input(token, 4 * kPairs + offsetof(RunFigures, scale)));
      SNUG_UNROLL
      for (size_t v = 0; v < kVectors; ++v) {
        Floats& sum = sums[token][v];
        if constexpr (kHasOffsets) {
          sum = Lanes::multiply_add(
              bits_as<Floats>(step(kPairs + 2, v)),
              bits_as<Floats>(input(token, 4 * kPairs + offsetof(RunFigures, from_sum))), sum);
        }
        sum = Lanes::multiply_add(to_floats<Lanes>(dots[token][v]),
                                  bits_as<Floats>(step(kPairs + 1, v)) * scale, sum);
      }
    }
  }

  SNUG_UNROLL
  for (size_t i = 0; i < kTokens * kVectors; ++i) {
    if (i / kVectors < tokens && i % kVectors < vectors)
      store(sums[i / kVectors][i % kVectors], place_of(i / kVectors, i % kVectors));
  }
}

template <typename Lanes, uint32_t kRunInputs, bool kHasOffsets>
void multiply_widened(const WidenedProduct& product) {
  for (size_t token = 0; token < product.tokens; token += WidenedProduct::kTokensAtOnce)
    multiply_widened_group<Lanes, kRunInputs, kHasOffsets>(product, token);
}

template <typename Lanes, typename Format>
constexpr WinogradKernels winograd_kernels_for() {
  if constexpr (Format::kLayout.is_float) {
    return {};
  } else {
    return {widen_blocks<Lanes, Format>,
            multiply_widened<Lanes, Format::kLayout.run_inputs, Format::kLayout.has_offsets>};
  }
}

template <typename Lanes, typename... Formats>
const WinogradKernels* winograd_kernels(blocks::List<Formats...> /*list*/) {
  static constexpr WinogradKernels kAll[] = {winograd_kernels_for<Lanes, Formats>()...};
  return kAll;
}

}  // namespace snug::cpu
