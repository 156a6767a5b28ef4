#pragma once

#include "backend/cuda/kernels/frames.h"
#include "backend/cuda/kernels/kernels.h"

// The kernels of attention and of its cache, and what the host tells them.
namespace snug::cuda {

// Attention is cut into spans of absolute positions. Each has a softmax of its own, and they merge in order.
inline constexpr uint32_t kPageCells = 16;
inline constexpr uint32_t kSpanCells = 64;
inline constexpr uint32_t kTileQueries = 16;    // Of one warp.
inline constexpr uint32_t kBlockQueries = 128;  // Of a block that goes through all their spans.
inline constexpr uint32_t kPieceColumns = 128;  // Of values. A wider head is shared out among blocks.
inline constexpr uint32_t kQ8Columns = 32;
// The same for the kernel of latent attention, in which a whole block works on a few queries.
inline constexpr uint32_t kLatentSpanCells = 256;
inline constexpr uint32_t kLatentQueries = 32;
inline constexpr uint32_t kLatentPieceColumns = 512;

// The positions that a token sees. Neither end falls from one token to the next.
struct alignas(8) Seen {
  uint32_t first, end;
};

// One sequence of a pass, in one kind of state.
struct Sight {
  uint32_t first_row, tokens, first_position;
  uint32_t first_span, spans;
  uint32_t first_slot;  // If its spans are shared out: where their results start, as [token][span].
  uint32_t first_page, last_page;
  const uint32_t* pages;  // Their frames, from `first_page` on.
  const Seen* seen;       // By token.
};

// A sequence's queries for one head of the cache are numbered as [token][head of the group].
struct AttentionItem {
  uint32_t sequence;
  uint32_t first;  // A query. For merging, a token.
  uint32_t span;   // If it is for only one.
};

enum class CacheForm : uint32_t { f32, f16, q8 };

// One layer's state, as [head][keys, then values][frame]. A latent cache has only keys, whose first
// columns are the values.
struct Cache {
  LayerFrames frames;
  CacheForm form;
  uint32_t kind, heads, width, page_bytes;
  uint32_t value_width, is_latent;
};

struct HeadStream {
  // Queries are f32 for an f32 cache, and otherwise f16 in padded heads.
  enum class Use : uint32_t { floats, queries, keys, values };

  Source x;
  const float* norm_scale;  // Or null.
  Use use;
  uint32_t heads;
  float epsilon;
  uint32_t first_pair, pairs, pairs_neighbours;
  uint32_t first_rotated, is_inverse;
  void* out;
};

struct HeadsArguments {
  const PassHeader* pass;
  const Rotation* rotations;
  uint32_t pair_count;
  Cache cache;
  HeadStream streams[3];  // Any values follow their keys. No head has a gap in its source.
};

struct AttentionArguments {
  const PassHeader* pass;
  Cache cache;
  const void* queries;
  uint32_t group;  // Heads of queries for each of the cache.
  float scale, cap;
  const float* sinks;       // By head, or null.
  const float* slopes;      // ALiBi's, or null.
  const float* bias_table;  // T5's, or null.
  const uint32_t* buckets;
  uint32_t farthest;
  float* partials;  // As [slot][head]: a span's weighted values, then its highest score and its total weight.
  Target out;
};

inline constexpr uint32_t kHeadsPerBlock = 4;
Kernel<HeadsArguments> heads_kernel();  // Rows by blocks of all the streams' heads.

// Any number of blocks for the items, by the cache's heads and their pieces.
Kernel<AttentionArguments> attention_kernel(const AttentionArguments& arguments, bool is_split);
// For both lists of items at once. Not for f32.
Kernel<AttentionArguments> latent_attention_kernel(CacheForm form);
// Any number for the items, by the queries' heads and their pieces.
Kernel<AttentionArguments> merge_kernel();

}  // namespace snug::cuda
