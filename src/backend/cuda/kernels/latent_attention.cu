// Attention over a latent cache, whose values are its keys' first columns. Its one head is wide and has many
// queries, so a block's warps share the work on a few of them: each scores some pages of a span, and then
// mixes some columns of all its pages. A span is long, since its result is about as large as its keys.

#include "backend/cuda/kernels/softmax.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kWarps = 8;
constexpr uint32_t kTiles = kLatentQueries / kTileQueries;
constexpr uint32_t kPages = kLatentSpanCells / kPageCells;
constexpr uint32_t kWarpPages = kPages / kWarps;
constexpr uint32_t kWarpChunks = kLatentPieceColumns / 16 / kWarps;
constexpr uint32_t kSharedChunks = 36;  // Of the queries. A wider head's others are read where they lie.
constexpr uint32_t kOwnQueries = 2 * kTiles;  // Of a lane: its number over 4, and each eighth after that.

// The first two are laid out as mma's first operand.
struct Shared {
  Vector queries[kSharedChunks][kTiles][32];
  Vector shares[kPages][kTiles][32];
  float highest[kWarps][kLatentQueries];
  float totals[kWarps][kLatentQueries];
  const std::byte* pages[kPages];
};

SNUG_DEVICE void multiply(float (&first)[4], float (&second)[4], const Vector& rows, const Vector& block) {
  const uint32_t registers[4] = {rows.x, rows.y, rows.z, rows.w};
  mma_f16(first, registers, block.x, block.y);
  mma_f16(second, registers, block.z, block.w);
}

// A masked cell is still multiplied by zero, so a NaN becomes some number. Whoever sees the cell has met the
// NaN in its score.
SNUG_DEVICE Vector values_from(const Vector& keys) {
  const auto turned = [](uint32_t pair) {
    return transpose_8x8(pair ^ (((pair & 0x7c007c00) + 0x04000400) >> 1 & 0x40004000));
  };
  return {turned(keys.x), turned(keys.z), turned(keys.y), turned(keys.w)};
}

template <CacheForm kForm>
class LatentBlock {
 public:
  SNUG_DEVICE LatentBlock(const AttentionArguments& in, const Sight& sight, uint32_t first_query)
      : in_(in), sight_(sight), first_query_(first_query) {}

  [[nodiscard]] SNUG_DEVICE Viewer viewer(uint32_t query) const {
    return {in_, sight_, piece_.head, first_query_ + query};
  }

  SNUG_DEVICE void share_queries() const {
    for (uint32_t chunk = warp_number() / kTiles; chunk < smaller(chunks_, kSharedChunks);
         chunk += kWarps / kTiles)
      shared().queries[chunk][warp_number() % kTiles][lane_number()] =
          queries_of(chunk, warp_number() % kTiles);
  }

  // Pages from `end_page` on are masked for every query, and so are left out.
  SNUG_DEVICE void take_span(uint32_t span, uint32_t end_page) {
    const uint32_t pages = smaller(end_page - smaller(end_page, span * kPages), kPages);
    // The last span's readers have finished after this.
    sync_block();
    if (thread_number() < kPages)
      shared().pages[thread_number()] =
          page_of(in_.cache, sight_, piece_.head, false, span * kPages + thread_number());
    Weights weights[kOwnQueries];
    weigh(span, pages, weights);
    Merge merges[kOwnQueries];
    SNUG_UNROLL
    for (uint32_t own = 0; own < kOwnQueries; ++own) merges[own] = Merge(all_[own], weights[own]);
    mix(pages, merges);
  }

  // For a span that is shared out, if `is_split`.
  SNUG_DEVICE void finish(bool is_split, uint32_t span) const {
    SNUG_UNROLL
    for (uint32_t own = 0; own < kOwnQueries; ++own) {
      const Viewer owner = viewer(query_of(own));
      if (!owner.is_there) continue;
      float* const partial = is_split ? partial_of(in_, sight_, owner.token, owner.head, span) : nullptr;
      if (is_split && column_of(0, 0) == 0) write_weights(in_, partial, all_[own]);
      const float factor = closing_factor(in_, owner.head, all_[own]);
      SNUG_UNROLL
      for (uint32_t i = 0; i < 4 * kWarpChunks; ++i) {
        const uint32_t column = column_of(i / 2, i % 2);
        const float sum = sums_[own / 2][i / 2][own % 2 * 2 + i % 2];
        if (!is_split) write_attended(in_, owner.row, owner.head, column, sum * factor);
        if (is_split && column < in_.cache.value_width) partial[column] = sum;
      }
    }
  }

 private:
  SNUG_DEVICE static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
  SNUG_DEVICE static uint32_t query_of(uint32_t own) { return 8 * own + lane_number() / 4; }

  [[nodiscard]] SNUG_DEVICE uint32_t first_chunk() const {
    return piece_.first_column / 16 + warp_number() * kWarpChunks;
  }
  [[nodiscard]] SNUG_DEVICE uint32_t column_of(uint32_t eight, uint32_t index) const {
    return first_chunk() * 16 + eight * 8 + lane_number() % 4 * 2 + index;
  }

  [[nodiscard]] SNUG_DEVICE Vector queries_of(uint32_t chunk, uint32_t tile) const {
    const Viewer viewers[2] = {viewer(query_of(2 * tile)), viewer(query_of(2 * tile + 1))};
    uint32_t registers[4];
    load_queries(in_, viewers, chunks_, chunk, registers);
    return {registers[0], registers[1], registers[2], registers[3]};
  }

  SNUG_DEVICE void score(uint32_t span, float (&scores)[kTiles][2 * kWarpPages][4]) const {
    const std::byte* pages[kWarpPages];
    SNUG_UNROLL
    for (uint32_t i = 0; i < kWarpPages; ++i)
      pages[i] =
          page_of(in_.cache, sight_, piece_.head, false, span * kPages + warp_number() * kWarpPages + i);
    for (uint32_t at = lane_number() * 128; at < in_.cache.page_bytes; at += 32 * 128) {
      SNUG_UNROLL
      for (const std::byte* const page : pages) prefetch(page + at);
    }
    const auto add_chunk = [&](uint32_t chunk, const auto& queries_in) {
      SNUG_UNROLL
      for (size_t i = 0; i < kWarpPages; ++i) {
        const Vector keys = load_block<kForm, false>(pages[i], in_.cache.width, chunk);
        SNUG_UNROLL
        for (uint32_t tile = 0; tile < kTiles; ++tile)
          multiply(scores[tile][2 * i], scores[tile][2 * i + 1], queries_in(tile), keys);
      }
    };
    SNUG_UNROLL_BY(4)
    for (uint32_t chunk = 0; chunk < smaller(chunks_, kSharedChunks); ++chunk)
      add_chunk(chunk, [&](uint32_t tile) { return shared().queries[chunk][tile][lane_number()]; });
    SNUG_UNROLL_BY(1)
    for (uint32_t chunk = kSharedChunks; chunk < chunks_; ++chunk)
      add_chunk(chunk, [&](uint32_t tile) { return queries_of(chunk, tile); });
  }

  // The softmax of one span, whose weights it leaves in shared memory.
  SNUG_DEVICE void weigh(uint32_t span, uint32_t pages, Weights (&weights)[kOwnQueries]) const {
    float scores[kTiles][2 * kWarpPages][4] = {};
    if (warp_number() * kWarpPages < pages) score(span, scores);
    const uint32_t first_key =
        span * kLatentSpanCells + warp_number() * kWarpPages * kPageCells + lane_number() % 4 * 2;
    const auto for_each_score = [&](uint32_t own, const auto& visit) {
      SNUG_UNROLL
      for (uint32_t i = 0; i < 4 * kWarpPages; ++i)
        visit(scores[own / 2][i / 2][own % 2 * 2 + i % 2], first_key + i / 2 * 8 + i % 2);
    };
    SNUG_UNROLL
    for (uint32_t own = 0; own < kOwnQueries; ++own) {
      const Viewer owner = viewer(query_of(own));
      float highest = kNoScore;
      for_each_score(own, [&](float& score, uint32_t key) {
        score = owner.masked(score * in_.scale, key);
        highest = fmaxf(highest, score);
      });
      highest = across_lanes<4>(highest, Highest());
      if (lane_number() % 4 == 0) shared().highest[warp_number()][query_of(own)] = highest;
    }
    sync_block();
    SNUG_UNROLL
    for (uint32_t own = 0; own < kOwnQueries; ++own) {
      SNUG_UNROLL
      for (const auto& of_warp : shared().highest)
        weights[own].highest = fmaxf(weights[own].highest, of_warp[query_of(own)]);
      float total = 0;
      for_each_score(own, [&](float& score, uint32_t /*key*/) {
        score = power_of_two(score - weights[own].highest);
        total += score;
      });
      total = across_lanes<4>(total, Sum());
      if (lane_number() % 4 == 0) shared().totals[warp_number()][query_of(own)] = total;
    }
    SNUG_UNROLL
    for (size_t i = 0; i < size_t{kTiles} * kWarpPages; ++i) {
      const float(&first)[4] = scores[i % kTiles][i / kTiles * 2];
      const float(&second)[4] = scores[i % kTiles][i / kTiles * 2 + 1];
      shared().shares[size_t{warp_number()} * kWarpPages + i / kTiles][i % kTiles][lane_number()] = {
          to_f16_pair(first[0], first[1]), to_f16_pair(first[2], first[3]), to_f16_pair(second[0], second[1]),
          to_f16_pair(second[2], second[3])};
    }
    sync_block();
    SNUG_UNROLL
    for (uint32_t own = 0; own < kOwnQueries; ++own) {
      SNUG_UNROLL
      for (const auto& of_warp : shared().totals) weights[own].total += of_warp[query_of(own)];
    }
  }

  SNUG_DEVICE void mix(uint32_t pages, const Merge (&merges)[kOwnQueries]) {
    const uint32_t end_chunk = chunks_in(in_.cache.value_width);
    if (first_chunk() >= end_chunk) return;
    float sums[kTiles][2 * kWarpChunks][4] = {};
    Vector next[kWarpChunks];
    const auto fetch = [&](uint32_t page) {
      SNUG_UNROLL
      for (uint32_t i = 0; i < kWarpChunks; ++i)
        next[i] = load_block<kForm, false>(shared().pages[page], in_.cache.width,
                                           smaller(first_chunk() + i, end_chunk - 1));
    };
    fetch(0);
    SNUG_UNROLL_BY(1)
    for (uint32_t page = 0; page < pages; ++page) {
      Vector values[kWarpChunks];
      SNUG_UNROLL
      for (uint32_t i = 0; i < kWarpChunks; ++i) values[i] = next[i];
      fetch(smaller(page + 1, pages - 1));
      SNUG_UNROLL
      for (size_t i = 0; i < kWarpChunks; ++i) {
        const Vector block = values_from(values[i]);
        SNUG_UNROLL
        for (uint32_t tile = 0; tile < kTiles; ++tile)
          multiply(sums[tile][2 * i], sums[tile][2 * i + 1], shared().shares[page][tile][lane_number()],
                   block);
      }
    }
    SNUG_UNROLL
    for (uint32_t own = 0; own < kOwnQueries; ++own) {
      SNUG_UNROLL
      for (uint32_t i = 0; i < 4 * kWarpChunks; ++i) {
        float& sum = sums_[own / 2][i / 2][own % 2 * 2 + i % 2];
        sum = merges[own](sum, sums[own / 2][i / 2][own % 2 * 2 + i % 2]);
      }
    }
  }

  const AttentionArguments& in_;
  const Sight& sight_;
  uint32_t first_query_;
  HeadPiece piece_{in_.cache, kLatentPieceColumns};
  uint32_t chunks_ = chunks_in(in_.cache.width);
  Weights all_[kOwnQueries];
  float sums_[kTiles][2 * kWarpChunks][4] = {};
};

// It takes both lists of items. A span that is shared out is merged into nothing, which leaves it as it is.
template <CacheForm kForm>
SNUG_KERNEL(kWarps * 32, 1)
attend_to_latents(SNUG_ARGUMENTS AttentionArguments in) {
  const AttentionWork& work = in.pass->attention[in.cache.kind];
  const uint32_t count = work.whole.count + work.split.count;
  if (!start_block(block_x() < count)) return;
  for (uint32_t index = block_x(); index < count; index += grid_x()) {
    const bool is_split = index >= work.whole.count;
    const AttentionItem item =
        is_split ? work.split.items[index - work.whole.count] : work.whole.items[index];
    LatentBlock<kForm> block(in, work.sights[item.sequence], item.first);
    // The last item's queries have all been read, since barriers followed its scores.
    block.share_queries();
    const uint32_t end_page = (block.viewer(kLatentQueries - 1).end_seen + kPageCells - 1) / kPageCells;
    const uint32_t first_span = is_split ? item.span : block.viewer(0).first_seen / kLatentSpanCells;
    const uint32_t end_span = is_split ? item.span + 1 : (end_page + kPages - 1) / kPages;
    for (uint32_t span = first_span; span < end_span; ++span) block.take_span(span, end_page);
    block.finish(is_split, item.span);
  }
}

}  // namespace

Kernel<AttentionArguments> latent_attention_kernel(CacheForm form) {
  return {form == CacheForm::q8 ? attend_to_latents<CacheForm::q8> : attend_to_latents<CacheForm::f16>,
          kWarps * 32, sizeof(Shared)};
}

}  // namespace snug::cuda
