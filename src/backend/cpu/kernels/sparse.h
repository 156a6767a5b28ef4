#pragma once

#include "backend/cpu/costs/state_costs.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/formats.h"

// See SparseKernels.
namespace snug::cpu {

template <typename Lanes>
void decode_cell(const std::byte* cell, CacheType type, size_t cell_width, size_t columns, size_t spacing,
                 float* out) {
  using Floats = typename Lanes::Floats;
  const auto decode = [&](const auto& floats_at) SNUG_INLINE_LAMBDA {
    for (size_t column = 0; column < columns; column += kStripRows, out += spacing) {
      SNUG_UNROLL
      for (size_t lane = 0; lane < kStripRows; lane += Lanes::kCount)
        store(floats_at(column + lane), out + lane);
    }
  };
  if (type == CacheType::f32)
    return decode([&](size_t column) SNUG_INLINE_LAMBDA { return load<Floats>(cell + 4 * column); });
  if (type == CacheType::f16)
    return decode([&](size_t column) SNUG_INLINE_LAMBDA { return Lanes::load_f16(cell + 2 * column); });
  const std::byte* const scales = cell + (cell_width + kStripRows - 1) / kStripRows * kStripRows;
  decode([&](size_t column) SNUG_INLINE_LAMBDA {
    const uint32_t scale = load<uint16_t>(scales + 2 * (column / state_costs::kQ8RunColumns));
    return to_floats<Lanes>(Lanes::load_u8(cell + column) - state_costs::kQ8Zero) *
           low_halves_as_f16<Lanes>(scale | typename Lanes::Words{});
  });
}

template <typename Lanes>
void sum_rectified(const float* products, size_t count, const float* weights, size_t padded_heads,
                   float* out) {
  using Floats = typename Lanes::Floats;
  for (size_t row = 0; row < count; ++row, products += padded_heads) {
    Floats sums{};
    for (size_t head = 0; head < padded_heads; head += Lanes::kCount)
      sums = Lanes::multiply_add(larger(load<Floats>(products + head), Floats{}),
                                 load<Floats>(weights + head), sums);
    out[row] = sum_of_lanes<Lanes>(sums);
  }
}

}  // namespace snug::cpu
