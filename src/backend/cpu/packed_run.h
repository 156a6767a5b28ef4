#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/costs/costs.h"

// How a strip of bf16 is held in 12 bits a weight, without loss. The layout is the same on every path.
//
// A packed strip is a series of runs, and a run is a header and up to 64 units. A unit stands for two pairs
// of steps, and is three planes of 64 bytes: each pair's low bytes, and then the codes. Every 16 bytes of a
// plane belong to four rows: eight bytes for the pair's first step, and eight for its second.
//
// A byte of codes stands for a high byte of the first pair by its low four bits, and of the second by the
// others. A unit with a high byte that the run's table lacks is *spilled*: its third plane holds the first
// pair's high bytes themselves, and the second pair's lie elsewhere. So no unit takes more than 16 bits a
// weight.
namespace snug::cpu {

using cpu_costs::kPackedRunBytes;
using cpu_costs::kPackedRunInputs;
using cpu_costs::kPackedUnitBytes;
using cpu_costs::kPackedUnitInputs;

inline constexpr size_t kPlaneBytes = cpu_costs::kStepBytes;
inline constexpr size_t kUnitSteps = kPackedUnitInputs / 2;
inline constexpr size_t kPlainUnitBytes = kUnitSteps * cpu_costs::kStepBytes;
inline constexpr size_t kRunUnits = kPackedRunInputs / kPackedUnitInputs;

struct alignas(kPlaneBytes) RunHeader {
  // Eight high bytes, of which the last seven are consecutive, and then the same with the sign set.
  uint8_t table[16];
  uint64_t spilled;        // A bit for each unit.
  const std::byte* spill;  // A plane for each bit.
};
static_assert(sizeof(RunHeader) + kRunUnits * kPackedUnitBytes == kPackedRunBytes && kRunUnits == 64);

}  // namespace snug::cpu
