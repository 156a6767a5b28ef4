#pragma once

#include "backend/cuda/kernels/rows.h"
#include "backend/cuda/kernels/sparse_kernels.h"

// Finding, reading and multiplying the scattered cells of a sparse kind of state.
namespace snug::cuda {

// Each warp has 16 keys of a span.
inline constexpr uint32_t kSpanThreads = kSpanKeys / 16 * 32;

using Cell = const std::byte*;

SNUG_DEVICE uint32_t padded_columns(uint32_t width) { return (width + 15) / 16 * 16; }

// A token sees the keys from the first of these up to the second.
SNUG_DEVICE uint32_t first_key_seen(const SparseCache& cache, uint32_t position) {
  return cache.window != 0 ? position + 1 - smaller(position + 1, cache.window) : 0;
}
SNUG_DEVICE uint32_t end_of_keys_seen(const SparseCache& cache, uint32_t position) {
  return (position + 1) / cache.group_tokens;
}

// A group's key lies in the page of its last token.
SNUG_DEVICE std::byte* cell_of(const PassHeader* pass, const SparseCache& cache, uint32_t sequence,
                               uint32_t head, bool of_values, uint32_t number) {
  const Sight& sight = pass->attention[cache.kind].sights[sequence];
  const uint32_t position = (number + 1) * cache.group_tokens - 1;
  const uint32_t array = head * cache.arrays + (of_values ? cache.arrays - 1 : 0);
  const uint32_t frame = sight.pages[position / kPageCells - sight.first_page];
  return cache.frames.start_of(array, frame, cache.page_cells * cache.cell_bytes) +
         size_t{position % kPageCells / cache.group_tokens} * cache.cell_bytes;
}

// From a q8 cell's start.
SNUG_DEVICE uint32_t scale_offset(uint32_t width, uint32_t column) {
  return padded_columns(width) + column / kQ8Columns * 2;
}

SNUG_DEVICE float scale_in(Cell cell, uint32_t width, uint32_t column) {
  return from_f16(*reinterpret_cast<const uint16_t*>(cell + scale_offset(width, column)));
}

// Four columns as f16. A key that is not there has zeros.
struct alignas(8) Quad {
  uint32_t low, high;

  [[nodiscard]] SNUG_DEVICE uint32_t half(int index) const {
    return (index < 2 ? low : high) >> index % 2 * 16 & 0xffff;
  }
};

template <CacheForm kForm>
SNUG_DEVICE Quad load_quad(Cell cell, uint32_t width, uint32_t column) {
  if (cell == nullptr) return {};
  if constexpr (kForm == CacheForm::f16) {
    return reinterpret_cast<const Quad*>(cell)[column / 4];
  } else {
    // The scales leave a cell aligned to only two bytes.
    const auto* const codes = reinterpret_cast<const uint16_t*>(cell + column);
    const float scale = scale_in(cell, width, column);
    const auto number = [&](uint32_t code) {
      return limited((static_cast<float>(code) - 128) * scale, 65504);
    };
    const auto pair = [&](uint32_t both) { return to_f16_pair(number(both & 0xff), number(both >> 8)); };
    return {pair(codes[0]), pair(codes[1])};
  }
}

// The heads of queries that a block multiplies with keys, on tensor cores unless the cache is f32.
template <CacheForm kForm>
class HeadTile {
 public:
  // At the start of shared memory. A row has 16 spare columns, which spread the rows over the banks.
  static constexpr uint32_t kBytes = kForm == CacheForm::f32 ? 0 : kTileHeads * (kMostSparseWidth + 16) * 2;

  // The block must wait for all its threads before it uses the tile, and before it makes another.
  SNUG_DEVICE HeadTile(const float* queries, uint32_t heads, uint32_t width)
      : queries_(queries), heads_(heads), width_(width) {
    if constexpr (kForm != CacheForm::f32) {
      for (uint32_t head = warp_number(); head < kTileHeads; head += kSpanThreads / 32) {
        SNUG_UNROLL_BY(4)
        for (uint32_t column = lane_number(); column < padded_columns(width); column += 32)
          staged(head)[column] =
              head < heads && column < width ? to_finite_f16(queries[head * width + column]) : 0;
      }
    }
  }

  // With a warp's 16 keys. Lane 4g + p gets, of each 8, keys 2p and 2p + 1 for head g and then for g + 8.
  SNUG_DEVICE void multiply(const Cell* keys, float (&products)[2][4]) const {
    const uint32_t g = lane_number() / 4;
    const uint32_t p = lane_number() % 4;
    if constexpr (kForm == CacheForm::f32) {
      SNUG_UNROLL
      for (int i = 0; i < 8; ++i) {
        const uint32_t head = g + i % 4 / 2 * 8;
        const auto* const key = reinterpret_cast<const float*>(keys[i / 4 * 8 + 2 * p + i % 2]);
        SNUG_UNROLL_BY(1)
        for (uint32_t column = 0; column < width_ && key != nullptr && head < heads_; ++column)
          products[i / 4][i % 4] =
              fmaf(queries_[head * width_ + column], key[column], products[i / 4][i % 4]);
      }
    } else {
      // Both operands take their inputs in the same order, which lets a lane load four neighbours at once.
      const Cell own[2] = {keys[g], keys[g + 8]};
      SNUG_UNROLL_BY(4)
      for (uint32_t first = 0; first < width_; first += 16) {
        const Quad upper = *reinterpret_cast<const Quad*>(staged(g) + first + 4 * p);
        const Quad lower = *reinterpret_cast<const Quad*>(staged(g + 8) + first + 4 * p);
        const uint32_t queries[4] = {upper.low, lower.low, upper.high, lower.high};
        SNUG_UNROLL
        for (int i = 0; i < 2; ++i) {
          const Quad key = load_quad<kForm>(own[i], width_, first + 4 * p);
          mma_f16(products[i], queries, key.low, key.high);
        }
      }
    }
  }

 private:
  [[nodiscard]] SNUG_DEVICE uint16_t* staged(uint32_t head) const {
    return reinterpret_cast<uint16_t*>(shared_memory()) + head * ((width_ + 63) / 64 * 64 + 16);
  }

  const float* queries_;
  uint32_t heads_;
  uint32_t width_;
};

}  // namespace snug::cuda
