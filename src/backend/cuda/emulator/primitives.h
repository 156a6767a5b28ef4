#pragma once

#include <bit>
#include <cmath>

#include "backend/cuda/kernels/arguments.h"
#include "encoding/encoding.h"

// A model of nvidia/primitives.h, which is stricter than the hardware: whatever may happen late does, and an
// instruction that the emulated generation lacks ends the program.

#define SNUG_DEVICE inline
#define SNUG_KERNEL(threads, blocks) void
#define SNUG_ARGUMENTS
#define SNUG_UNROLL _Pragma("GCC unroll 16")
#define SNUG_UNROLL_BY(count)
#define SNUG_HAS_WGMMA

namespace snug::cuda {

// Of the thread that is running.
struct Whereabouts {
  uint32_t thread = 0;
  uint32_t block[2] = {};
  uint32_t grid_x = 0;
  std::byte* shared = nullptr;
};
inline Whereabouts emulated;

inline uint32_t thread_number() { return emulated.thread; }
inline uint32_t block_x() { return emulated.block[0]; }
inline uint32_t block_y() { return emulated.block[1]; }
inline uint32_t grid_x() { return emulated.grid_x; }
inline std::byte* shared_memory() { return emulated.shared; }

void sync_block();
// All 32 lanes must make the same one of these calls, and of mma and the wait for wgmma.
void sync_warp();
uint32_t ballot(bool vote);
uint32_t shuffle(uint32_t value, uint32_t lane);
// Of 16-bit numbers. Lane 4g + p has columns 2p and 2p + 1 of row g, before and after.
uint32_t transpose_8x8(uint32_t pair);

inline uint32_t lowest_bit(uint32_t bits) { return std::countr_zero(bits); }
inline uint32_t bit_count(uint32_t bits) { return std::popcount(bits); }
// Threads only take turns where they wait.
inline uint32_t atomic_add(uint32_t* at, uint32_t value) { return (*at += value) - value; }
inline void atomic_or(uint32_t* at, uint32_t value) { *at |= value; }
inline void atomic_max(uint32_t* at, uint32_t value) { *at = value > *at ? value : *at; }

// Each of the lowest four nibbles of `choices` picks one of eight bytes. With its top bit, it spreads that
// byte's.
inline uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t choices) {
  uint32_t result = 0;
  for (uint32_t i = 0; i < 4; ++i, choices >>= 4) {
    const uint32_t byte = (uint64_t{high} << 32 | low) >> (choices & 7) * 8 & 255;
    result |= ((choices & 8) != 0 ? (byte >> 7) * 255 : byte) << 8 * i;
  }
  return result;
}
inline uint32_t and_or(uint32_t bits, uint32_t mask, uint32_t added) { return (bits & mask) | added; }

// Where launches overlap, what a kernel does before it waits may happen before the previous one has begun.
inline void let_next_kernel_start() {}
void wait_for_previous_kernel();

inline float power_of_two(float exponent) { return exponent < -126 ? 0 : std::exp2(exponent); }
inline float quick_divide(float a, float b) { return a * (1 / b); }

inline uint32_t to_f16(float value) {
  return std::abs(value) >= 65520 ? (value < 0 ? 0xfc00 : 0x7c00) : round_to_f16(value);
}
inline uint32_t to_f16_pair(float low, float high) { return to_f16(low) | to_f16(high) << 16; }
inline float from_f16(uint32_t bits) {
  const uint32_t moved = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
  const float subnormal = static_cast<float>(bits & 0x3ff) * ((bits & 0x8000) != 0 ? -0x1p-24F : 0x1p-24F);
  const uint32_t bias = (bits & 0x7c00) == 0x7c00 ? 0x70000000 : 0x38000000;
  return (bits & 0x7c00) == 0 ? subnormal : std::bit_cast<float>(moved + bias);
}

// On both halves, as f16, and rounded once.
uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c);
inline uint32_t add_pairs(uint32_t a, uint32_t b) { return fma_pairs(a, 0x3c003c00, b); }
inline uint32_t multiply_pairs(uint32_t a, uint32_t b) { return fma_pairs(a, b, 0x80008000); }
inline uint32_t half_twice(uint32_t pair, int half) { return (pair >> 16 * half & 0xffff) * 0x10001; }

// Leaves the first cache to the inputs.
inline Vector load_once(const Vector* at) { return *at; }
template <typename Item>
void load_once_if(bool is_due, Item& to, const Item* at) {
  if (is_due) to = *at;
}
inline void load_once_if(bool is_due, uint32_t& first, uint32_t& second, const uint32_t* at) {
  load_once_if(is_due, first, at);
  load_once_if(is_due, second, at + 1);
}
// Like those, these stay before the wait for the previous kernel.
inline uint32_t load_early(const uint32_t* at) { return *at; }
inline void load_early_if(bool is_due, uint32_t& word, const uint16_t* at) {
  if (is_due) word = *at;
}
inline void prefetch(const std::byte* at) { static_cast<void>(*static_cast<const volatile std::byte*>(at)); }

// 16 bytes, which are there once this thread has waited for them.
void copy_later(std::byte* shared, const std::byte* global);
void wait_for_copies();

// C += A B for 16 rows, 16 inputs and 8 columns. Lane 4g + p has rows g and g + 8 of A and column g of B, at
// inputs 2p, 2p + 1, 2p + 8 and 2p + 9, and gets columns 2p and 2p + 1 of those rows of C.
void mma_bf16(float (&c)[4], const uint32_t* a, uint32_t b0, uint32_t b1);
void mma_f16(float (&c)[4], const uint32_t* a, uint32_t b0, uint32_t b1);
// As Turing must: 8 inputs at a time.
void mma_f16_in_halves(float (&c)[4], const uint32_t* a, uint32_t b0, uint32_t b1);

// Hopper's barriers in shared memory. A phase ends when `count` have arrived and their copies have landed.
void init_barrier(uint64_t* barrier, uint32_t count);
inline void publish_barriers() {}
void arrive_at_barrier(uint64_t* barrier);
void await_barrier(uint64_t* barrier, uint32_t parity);
// It also arrives.
void copy_in_bulk(std::byte* shared, const std::byte* global, uint32_t bytes, uint64_t* barrier);

// mma for 128 columns in shared memory. It reads and writes its registers at any time until the wait.
inline void begin_wgmma() { sync_warp(); }
void queue_wgmma(bool is_f16, float* c, const uint32_t* a, const std::byte* b);
template <bool kIsF16>
void wgmma(float (&c)[64], const uint32_t* a, const std::byte* b) {
  queue_wgmma(kIsF16, c, a, b);
}
inline void commit_wgmma() {}
void wait_for_wgmma();
inline float after_wgmma(float& sum) { return sum; }

}  // namespace snug::cuda
