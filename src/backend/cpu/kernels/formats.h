#pragma once

#include "backend/cpu/costs/costs.h"
#include "backend/cpu/kernels/vectors.h"

// How each encoding of weights lies in a strip's step, and how it meets the inputs.
//   kElementBytes
//   kParts                        multiplications for each step; each takes four bytes of staged input
//   weights(step, row, part)      one vector's worth, from row `row` of the strip
//   multiply_add(weights, x, sum)
//   store_words(words, step, row) from each row's word as the file has it
//   stage(x, at)                  one vector of inputs
namespace snug::cpu {

using cpu_costs::kStepBytes;
using cpu_costs::kStripRows;

template <typename LanesType>
struct F32Format {
  using Lanes = LanesType;
  using Floats = typename Lanes::Floats;
  using Words = typename Lanes::Words;
  static constexpr size_t kElementBytes = 4;
  static constexpr size_t kParts = 1;

  SNUG_INLINE static Floats weights(const std::byte* step, size_t row, size_t /*part*/) {
    return load<Floats>(step + 4 * row);
  }
  SNUG_INLINE static Floats multiply_add(Floats weights, Floats x, Floats sum) {
    return Lanes::add_product(sum, weights, x);
  }
  SNUG_INLINE static void store_words(Words words, std::byte* step, size_t row) {
    store(words, step + 4 * row);
  }
  SNUG_INLINE static void stage(Floats x, std::byte* at) { store(x, at); }
};

// A row's two weights share a word, the first in its low half.
template <typename Lanes>
struct Bf16Format : F32Format<Lanes> {
  using Floats = typename Lanes::Floats;
  static constexpr size_t kElementBytes = 2;
  static constexpr size_t kParts = 2;

  SNUG_INLINE static Floats weights(const std::byte* step, size_t row, size_t part) {
    const auto words = load<typename Lanes::Words>(step + 4 * row);
    return bits_as<Floats>(part == 0 ? words << 16 : words & 0xffff0000U);
  }
};

// Every row's first weight, then every row's second.
template <typename Lanes>
struct F16Format : F32Format<Lanes> {
  static constexpr size_t kElementBytes = 2;
  static constexpr size_t kParts = 2;

  SNUG_INLINE static typename Lanes::Floats weights(const std::byte* step, size_t row, size_t part) {
    return Lanes::load_f16(step + 2 * (part * kStripRows + row));
  }
  SNUG_INLINE static void store_words(typename Lanes::Words words, std::byte* step, size_t row) {
    Lanes::store_u16(words, step + 2 * row);
    Lanes::store_u16(words >> 16, step + 2 * (kStripRows + row));
  }
};

}  // namespace snug::cpu
