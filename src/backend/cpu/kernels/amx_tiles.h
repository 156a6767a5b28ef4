#pragma once

#include <cstddef>
#include <cstdint>

#include "base/inline.h"

// AMX's instructions. GCC's own intrinsics do not say what memory they touch, so it may drop or move the
// stores that they depend on.
namespace snug::cpu::amx {

inline constexpr size_t kTileRows = 16;
inline constexpr size_t kTileRowBytes = 64;

// The operand of LDTILECFG. A tile of no rows must have no bytes either, and cannot be used.
struct alignas(64) TileConfig {
  uint8_t palette = 1;
  uint8_t start_row = 0;
  uint8_t reserved[14] = {};
  uint16_t row_bytes[16] = {};
  uint8_t rows[16] = {};
};
static_assert(sizeof(TileConfig) == 64);

// For the calling thread only. It zeroes every tile.
SNUG_INLINE void configure_tiles(const TileConfig& config) {
  __asm__ volatile("ldtilecfg (%0)" : : "r"(&config) : "memory");
}

// Until this, every switch of threads saves 8 KiB more.
SNUG_INLINE void release_tiles() { __asm__ volatile("tilerelease"); }

template <int kTile>
SNUG_INLINE void zero_tile() {
  __asm__ volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

template <int kTile>
SNUG_INLINE void load_tile(const void* at, size_t stride_bytes) {
  __asm__ volatile("tileloadd (%1,%2,1), %%tmm%c0" : : "i"(kTile), "r"(at), "r"(stride_bytes) : "memory");
}

// For rows that should not displace others from the first-level cache.
template <int kTile>
SNUG_INLINE void stream_tile(const void* at, size_t stride_bytes) {
  __asm__ volatile("tileloaddt1 (%1,%2,1), %%tmm%c0" : : "i"(kTile), "r"(at), "r"(stride_bytes) : "memory");
}

template <int kTile>
SNUG_INLINE void store_tile(void* at, size_t stride_bytes) {
  __asm__ volatile("tilestored %%tmm%c0, (%1,%2,1)" : : "i"(kTile), "r"(at), "r"(stride_bytes) : "memory");
}

// sums[m][n] += the sum over k of the products of the pairs of bf16 at left[m][k] and right[k][n].
template <int kSums, int kLeft, int kRight>
SNUG_INLINE void multiply_tiles() {
  __asm__ volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
}

}  // namespace snug::cpu::amx
