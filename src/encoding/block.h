#pragma once

#include <cstddef>
#include <cstdint>

#include "base/inline.h"
#include "encoding/encoding.h"

// A block format stores a row as a series of blocks. It is a struct in a header of its own, listed in
// block_formats.h. Its functions are templates over a `Block`, so that one text makes both the plain decoder,
// where words are uint32_t, and every processor's kernel, where they are vectors with a lane for each row.
//
// A format provides:
//   kName, kLayout
//   scale(block, run)       or, if its scales lie outside, kUnit, which multiplies them
//   offset(block, run)      if kLayout.has_offsets
//   codes(block, run, i)    the unsigned codes of the run's inputs i to i + 3, one in each byte. A weight is
//                           scale * (code - kLayout.zero) + offset
//   value(block, i)         instead, if kLayout.is_float. A weight is scale * value
//
// A block provides:
//   word(at)                the four bytes from `at`, which may depend on i but not on the run
//   after(bytes)            the same block without its first bytes, a multiple of four
//   byte(at), f16(at)
//   floats(words)           each as a signed integer
//   f16_from_bits(words), f32_from_bits(words)
//   look_up(table, words)   in a table of 16: bytes by each byte, or floats by the lowest four bits
//   gather(table, words)    in a table of words, by the whole of each

// Wraps each table that a format names. A GPU cannot reach the host's, so there the block brings its own.
#ifdef __CUDACC__
#undef SNUG_INLINE
#define SNUG_INLINE __device__ __forceinline__
#define SNUG_TABLE(table) static_cast<decltype(+(table))>(nullptr)
#else
#define SNUG_TABLE(table) table
#endif

namespace snug::blocks {

// Of each byte: `bits` bits, from bit `shift` up.
template <typename Words>
SNUG_INLINE Words fields(Words words, uint32_t shift, uint32_t bits) {
  return words >> shift & ((1U << bits) - 1) * 0x01010101U;
}

// Sixteen bytes from `at` hold 32 codes: the first sixteen in their low halves.
template <typename Block>
SNUG_INLINE auto nibbles(const Block& block, uint32_t at, uint32_t i) {
  return fields(block.word(at + i % 16), i / 16 * 4, 4);
}

// The word at `at` holds the fifth bit of each of 32 codes.
template <typename Block>
SNUG_INLINE auto fifth_bits(const Block& block, uint32_t at, uint32_t i) {
  return (block.word(at) >> i & 15U) * 0x02040810U & 0x10101010U;
}

}  // namespace snug::blocks
