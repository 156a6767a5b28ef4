#pragma once

#include "backend/cuda/kernels/attention_kernels.h"

// The kernels of sparse and compressed attention. See graph/sparse_operations.h.
namespace snug::cuda {

// A token's list of keys is cut into spans. Each has a softmax of its own, and they merge in order.
inline constexpr uint32_t kSpanKeys = 128;
inline constexpr uint32_t kTileHeads = 16;
inline constexpr uint32_t kSparsePieceColumns = 512;  // Of values. A wider head is shared out among blocks.
inline constexpr uint32_t kMostSparseWidth = 1024;

// One layer's state, as [head][keys, then any values][frame][cell]. A cell is a head's columns, padded to a
// multiple of 16, and for q8 then their scales.
struct SparseCache {
  LayerFrames frames;
  CacheForm form;
  uint32_t kind, heads, width, value_width;
  uint32_t arrays;  // 1 if the keys serve as values too.
  uint32_t page_cells, cell_bytes;
  uint32_t group_tokens, window;
};

struct SparseWriteArguments {
  const PassHeader* pass;
  SparseCache cache;
  Source keys, values;
};

struct CompressArguments {
  const PassHeader* pass;
  SparseCache groups, recent;
  const float* biases;  // These two may be null.
  const float* norm_scale;
  float epsilon;
  const RopePair* pairs;
  uint32_t pair_count, pairs_neighbours, first_rotated;
};

// For a lot of rows, from `first_row` on.
struct ChooseKeysArguments {
  const PassHeader* pass;
  SparseCache cache;
  Source queries, weights;  // The first has no gaps, and the second may have no data.
  uint32_t heads, count, first_row;
  uint32_t* ranks;  // As [row of the lot][key]: scores, as integers in the same order.
  uint32_t most_keys;
  Target out;
};

struct SparseAttentionArguments {
  const PassHeader* pass;
  SparseCache cache, window;  // The second may have no heads.
  Source queries, choices;    // The first has no gaps, and the second may have no data.
  uint32_t group;             // Heads of queries for each of the cache.
  uint32_t choice_count, run, sees_tail;
  float scale;
  const float* sinks;    // Or null.
  uint32_t split_spans;  // If not 0, a row has so many blocks, which leave their results in `partials`.
  float* partials;       // As [row][span][head]: weighted values, the highest score and the total weight.
  Target out;
};

// The comments give each grid.
Kernel<SparseWriteArguments> sparse_write_kernel();            // Rows by heads and their arrays.
Kernel<CompressArguments> compress_kernel();                   // Rows.
Kernel<ChooseKeysArguments> rank_keys_kernel(CacheForm form);  // Any number for the spans, by the lot's rows.
Kernel<ChooseKeysArguments> choose_keys_kernel();              // The lot's rows.
// Rows and any split spans, by pieces of values, the cache's heads and tiles of their groups.
Kernel<SparseAttentionArguments> sparse_attention_kernel(CacheForm form);
Kernel<SparseAttentionArguments> sparse_merge_kernel();  // Rows by the queries' heads.

}  // namespace snug::cuda
