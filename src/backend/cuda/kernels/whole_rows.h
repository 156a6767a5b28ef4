#pragma once

#include "backend/cuda/kernels/rows.h"

// For a block that has a whole row to itself.
namespace snug::cuda {

// Calls visit(column, term(column)) for a thread's columns. Several terms are worked out before any is
// visited, so that their reads are in flight together.
template <uint32_t kThreads, typename Term, typename Visit>
SNUG_DEVICE void for_each_column(uint32_t width, const Term& term, const Visit& visit) {
  constexpr uint32_t kAtOnce = 8;
  for (uint32_t first = thread_number(); first < width; first += kAtOnce * kThreads) {
    float terms[kAtOnce];
    SNUG_UNROLL
    for (uint32_t i = 0; i < kAtOnce; ++i) terms[i] = term(smaller(first + i * kThreads, width - 1));
    SNUG_UNROLL
    for (uint32_t i = 0; i < kAtOnce; ++i) {
      if (first + i * kThreads < width) visit(first + i * kThreads, terms[i]);
    }
  }
}

// Writes term(column) in any format, scaled and padded as a product needs. Only floats may have a `first`
// column other than 0. It uses across_block().
template <uint32_t kThreads, typename Term>
SNUG_DEVICE void write_row(const Target& out, uint32_t row, uint32_t first, uint32_t width,
                           const Term& term) {
  static_assert(kThreads >= kStepInputs);
  if (out.format == Format::f16 || out.format == Format::f16_pair) {
    uint32_t top = 0;
    for_each_column<kThreads>(
        width, term, [&](uint32_t /*column*/, float value) { top = larger(top, exponent_of(value)); });
    top = across_block<kThreads>(top, Highest());
    if (thread_number() == 0) out.scales[row] = scale_out_of_f16(top);
    for_each_column<kThreads>(width, term, [&](uint32_t column, float value) {
      write_f16(out, row, column, value * scale_into_f16(top));
    });
  } else {
    for_each_column<kThreads>(width, term,
                              [&](uint32_t column, float value) { write(out, row, first + column, value); });
  }
  const uint32_t padding = width + thread_number();
  if (out.format != Format::floats && padding < out.stride * kStepInputs) write_f16(out, row, padding, 0);
}

}  // namespace snug::cuda
