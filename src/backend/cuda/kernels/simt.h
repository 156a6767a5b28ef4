#pragma once

// The primitives that kernels are written over: the GPU's own under nvcc, and otherwise a model of them.
#ifdef __CUDACC__
#include "backend/cuda/nvidia/primitives.h"
#else
#include "backend/cuda/emulator/primitives.h"
#endif

#include <cfloat>
#include <cmath>
#include <cstring>

namespace snug::cuda {

inline constexpr float kLog2E = 1.4426950408889634F;

template <typename Number>
SNUG_DEVICE Number smaller(Number a, Number b) {
  return b < a ? b : a;
}
template <typename Number>
SNUG_DEVICE Number larger(Number a, Number b) {
  return a < b ? b : a;
}

SNUG_DEVICE uint32_t lane_number() { return thread_number() % 32; }
SNUG_DEVICE uint32_t warp_number() { return thread_number() / 32; }

SNUG_DEVICE uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof(bits));
  return bits;
}
SNUG_DEVICE float float_of(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

SNUG_DEVICE uint32_t to_bf16(float value) {
  const uint32_t bits = bits_of(value);
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
// A NaN stays one.
SNUG_DEVICE float limited(float value, float most) {
  return value > most ? most : value < -most ? -most : value;
}
SNUG_DEVICE uint32_t to_finite_f16(float value) { return to_f16(limited(value, 65504)); }

// A row whose highest exponent is `top` is brought to just below f16's largest by a power of two.
SNUG_DEVICE uint32_t exponent_of(float value) { return bits_of(value) >> 23 & 0xff; }
SNUG_DEVICE float scale_into_f16(uint32_t top) {
  return float_of((268 - smaller(larger(top, 15U), 254U)) << 23);
}
SNUG_DEVICE float scale_out_of_f16(uint32_t top) {
  return float_of((smaller(larger(top, 15U), 254U) - 14) << 23);
}

SNUG_DEVICE float shuffle(float value, uint32_t lane) { return float_of(shuffle(bits_of(value), lane)); }
SNUG_DEVICE uint64_t shuffle(uint64_t value, uint32_t lane) {
  const uint64_t high = shuffle(static_cast<uint32_t>(value >> 32), lane);
  return high << 32 | shuffle(static_cast<uint32_t>(value), lane);
}

// How most kernels begin. A block with no work leaves at once, but the first always waits: the next kernel
// waits only for this one, and must find all earlier ones finished too.
SNUG_DEVICE bool start_block(bool has_work) {
  let_next_kernel_start();
  if (has_work || block_x() == 0) wait_for_previous_kernel();
  return has_work;
}

struct Sum {
  SNUG_DEVICE float operator()(float a, float b) const { return a + b; }
};
struct Highest {
  template <typename Number>
  SNUG_DEVICE Number operator()(Number a, Number b) const {
    return larger(a, b);
  }
};

// Over each run of so many lanes, in a fixed order. All of them get the result.
template <uint32_t kLanes = 32, typename Number, typename Combine>
SNUG_DEVICE Number across_lanes(Number value, Combine combine) {
  SNUG_UNROLL
  for (uint32_t distance = 1; distance < kLanes; distance *= 2)
    value = combine(value, shuffle(value, lane_number() ^ distance));
  return value;
}

// The same over a block. It uses the first 256 bytes of shared memory.
inline constexpr uint32_t kReductionBytes = 256;
template <uint32_t kThreads, typename Number, typename Combine>
SNUG_DEVICE Number across_block(Number value, Combine combine) {
  auto* const warps = reinterpret_cast<Number*>(shared_memory());
  value = across_lanes(value, combine);
  if (lane_number() == 0) warps[warp_number()] = value;
  sync_block();
  value = across_lanes<kThreads / 32>(warps[lane_number() % (kThreads / 32)], combine);
  sync_block();
  return value;
}

}  // namespace snug::cuda
