#pragma once

#include "backend/cpu/costs/costs.h"

namespace snug::cpu_costs {

// One AMX instruction sums this many inputs by themselves, and then adds them to the output.
inline constexpr uint32_t kAmxBlockInputs = 32;

// A matrix's tiles are multiples of this many lines, so that cutting it changes no bits on any kernel path.
inline uint32_t tile_unit_lines(const Weight& weight) {
  if (!weight.input_major) return kStripRows;
  if (weight.encoding->bits >= 16) return weight.encoding == &kBf16 ? kAmxBlockInputs : kStripRows;
  // Two blocks of a narrowed matrix end on a word.
  return weight.narrowed_from != nullptr ? 2 * weight.encoding->block_inputs() : kCodeRunInputs;
}

}  // namespace snug::cpu_costs
