// Attention over the page table. A few tokens' spans are shared out across the GPU and merged afterwards, and
// a prompt's are gone through in turn. Both do the same arithmetic in the same order.

#include "backend/cuda/kernels/softmax.h"

namespace snug::cuda {
namespace {

constexpr int kSpanPages = kSpanCells / kPageCells;
constexpr uint32_t kBlockThreads = kBlockQueries / kTileQueries * 32;

struct SpanPages {
  const std::byte* keys[kSpanPages];
  const std::byte* values[kSpanPages];

  SNUG_DEVICE static SpanPages of(const Cache& cache, const Sight& sight, uint32_t head, uint32_t span) {
    SpanPages pages;
    SNUG_UNROLL
    for (int i = 0; i < kSpanPages; ++i) {
      pages.keys[i] = page_of(cache, sight, head, false, span * kSpanPages + i);
      pages.values[i] = page_of(cache, sight, head, true, span * kSpanPages + i);
    }
    return pages;
  }
};

// A warp's 16 queries on tensor cores. Each lane has two of them. kWidth is 0 for any width of head.
template <CacheForm kForm, uint32_t kWidth>
class QueryTile {
 public:
  static constexpr int kChunks = (kWidth > 0 ? kWidth : kPieceColumns) / 16;

  SNUG_DEVICE QueryTile(const AttentionArguments& in, const Sight& sight, HeadPiece piece,
                        uint32_t first_query)
      : in_(in),
        chunks_(kWidth > 0 ? kChunks : chunks_in(in.cache.width)),
        first_chunk_(kWidth > 0 ? 0 : piece.first_column / 16) {
    SNUG_UNROLL
    for (int half = 0; half < 2; ++half)
      viewers[half] = Viewer(in, sight, piece.head, first_query + lane_number() / 4 + 8 * half);
    if constexpr (kWidth > 0) {
      SNUG_UNROLL
      for (int chunk = 0; chunk < kChunks; ++chunk)
        load_queries(in, viewers, kChunks, chunk, queries_[chunk]);
    }
  }

  // The softmax of one span, whose weights it keeps for mix().
  SNUG_DEVICE void weigh(const SpanPages& pages, uint32_t span, Weights (&weights)[2]) {
    float scores[2 * kSpanPages][4] = {};
    const auto add_chunk = [&](uint32_t chunk, const uint32_t* queries) {
      SNUG_UNROLL
      for (int page = 0; page < kSpanPages; ++page) {
        const Vector keys = load_block<kForm, false>(pages.keys[page], in_.cache.width, chunk);
        mma_f16(scores[2 * page], queries, keys.x, keys.y);
        mma_f16(scores[2 * page + 1], queries, keys.z, keys.w);
      }
    };
    if constexpr (kWidth > 0) {
      SNUG_UNROLL
      for (int chunk = 0; chunk < kChunks; ++chunk) add_chunk(chunk, queries_[chunk]);
    } else {
      for (uint32_t chunk = 0; chunk < chunks_; ++chunk) {
        load_queries(in_, viewers, chunks_, chunk, queries_[0]);
        add_chunk(chunk, queries_[0]);
      }
    }

    const auto for_each_score = [&](const auto& visit) {
      SNUG_UNROLL
      for (int i = 0; i < 8 * kSpanPages; ++i)
        visit(scores[i / 4][i % 4], i % 4 / 2, span * kSpanCells + i / 4 * 8 + lane_number() % 4 * 2 + i % 2);
    };
    weights[0] = weights[1] = {};
    for_each_score([&](float& score, int /*half*/, uint32_t /*key*/) { score *= in_.scale; });
    if (in_.cap != 0)
      for_each_score([&](float& score, int /*half*/, uint32_t /*key*/) { score = capped(score, in_.cap); });
    // Heads of 128 have no registers left for this.
    if (kWidth != 128 && has_position_bias(in_))
      for_each_score(
          [&](float& score, int half, uint32_t key) { score = viewers[half].biased(in_, score, key); });
    for_each_score([&](float& score, int half, uint32_t key) {
      score = viewers[half].masked(score, key);
      weights[half].highest = fmaxf(weights[half].highest, score);
    });
    SNUG_UNROLL
    for (Weights& own : weights) own.highest = across_lanes<4>(own.highest, Highest());
    for_each_score([&](float& score, int half, uint32_t /*key*/) {
      score = power_of_two(score - weights[half].highest);
      weights[half].total += score;
    });
    SNUG_UNROLL
    for (Weights& own : weights) own.total = across_lanes<4>(own.total, Sum());
    SNUG_UNROLL
    for (int i = 0; i < 4 * kSpanPages; ++i)
      shares_[i / 4][i % 4] = to_f16_pair(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
  }

  // Calls take(index, half, sum) for the span's weighted values. See column_of().
  template <typename Take>
  SNUG_DEVICE void mix(const SpanPages& pages, const Take& take) const {
    SNUG_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (first_chunk_ + chunk >= chunks_) break;
      float sums[2][4] = {};
      SNUG_UNROLL
      for (int page = 0; page < kSpanPages; ++page) {
        const Vector values =
            load_block<kForm, true>(pages.values[page], in_.cache.width, first_chunk_ + chunk);
        mma_f16(sums[0], shares_[page], values.x, values.y);
        mma_f16(sums[1], shares_[page], values.z, values.w);
      }
      SNUG_UNROLL
      for (int i = 0; i < 8; ++i) take(8 * chunk + i, i % 4 / 2, sums[i / 4][i % 4]);
    }
  }

  [[nodiscard]] SNUG_DEVICE uint32_t column_of(int index) const {
    return first_chunk_ * 16 + index / 4 * 8 + lane_number() % 4 * 2 + index % 2;
  }

  Viewer viewers[2];

 private:
  const AttentionArguments& in_;
  uint32_t chunks_;
  uint32_t first_chunk_;
  uint32_t queries_[kWidth > 0 ? kChunks : 1][4];
  uint32_t shares_[kSpanPages][4];
};

template <CacheForm kForm, uint32_t kWidth>
SNUG_KERNEL(32, 1)
attend_to_one_span(SNUG_ARGUMENTS AttentionArguments in) {
  let_next_kernel_start();
  const AttentionWork& work = in.pass->attention[in.cache.kind];
  const HeadPiece piece(in.cache);
  const uint32_t count = work.split.count;
  if (count == 0 && block_x() == 0) wait_for_previous_kernel();
  for (uint32_t index = block_x(); index < count; index += grid_x()) {
    const AttentionItem item = work.split.items[index];
    const Sight sight = work.sights[item.sequence];
    const SpanPages pages = SpanPages::of(in.cache, sight, piece.head, item.span);
    // The pages come from VRAM while the previous kernel still runs.
    for (uint32_t at = lane_number() * 128; at < in.cache.page_bytes; at += 32 * 128) {
      SNUG_UNROLL
      for (int i = 0; i < 2 * kSpanPages; ++i)
        prefetch((i < kSpanPages ? pages.keys[i % kSpanPages] : pages.values[i % kSpanPages]) + at);
    }
    if (index == block_x()) wait_for_previous_kernel();

    QueryTile<kForm, kWidth> tile(in, sight, piece, item.first);
    Weights weights[2];
    tile.weigh(pages, item.span, weights);
    // Nothing is stored until all values are read, so that their loads can be in flight together.
    float sums[8 * tile.kChunks] = {};
    tile.mix(pages, [&](int i, int /*half*/, float sum) { sums[i] = sum; });
    SNUG_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Viewer& viewer = tile.viewers[half];
      if (!viewer.is_there) continue;
      float* const partial = partial_of(in, sight, viewer.token, viewer.head, item.span);
      if (piece.first_column == 0 && lane_number() % 4 == 0) write_weights(in, partial, weights[half]);
      SNUG_UNROLL
      for (int i = 0; i < 8 * tile.kChunks; ++i) {
        if (i % 4 / 2 == half && tile.column_of(i) < in.cache.width) partial[tile.column_of(i)] = sums[i];
      }
    }
  }
}

// For the usual widths, a block's warps share each span through shared memory, which holds two.
template <uint32_t kWidth>
struct SharedSpans {
  static constexpr uint32_t kPageBytes = kPageCells * kWidth * 2;
  static constexpr uint32_t kBytes = 2 * 2 * kSpanPages * kPageBytes;

  SNUG_DEVICE static std::byte* place(uint32_t span, int page) {
    return shared_memory() + (span % 2 * 2 * kSpanPages + page) * kPageBytes;
  }

  SNUG_DEVICE static void fetch(const SpanPages& pages, uint32_t span) {
    const uint32_t at = thread_number() * sizeof(Vector);
    SNUG_UNROLL
    for (int i = 0; i < kSpanPages; ++i) {
      if (at >= kPageBytes) break;
      copy_later(place(span, i) + at, pages.keys[i] + at);
      copy_later(place(span, kSpanPages + i) + at, pages.values[i] + at);
    }
  }

  SNUG_DEVICE static SpanPages await(uint32_t span) {
    wait_for_copies();
    sync_block();
    SpanPages pages;
    SNUG_UNROLL
    for (int i = 0; i < kSpanPages; ++i) {
      pages.keys[i] = place(span, i);
      pages.values[i] = place(span, kSpanPages + i);
    }
    return pages;
  }
};

template <CacheForm kForm, uint32_t kWidth>
SNUG_DEVICE void attend_in_turn(const AttentionArguments& in, const Sight& sight, const AttentionItem& item) {
  const HeadPiece piece(in.cache);
  const auto viewer = [&](uint32_t query) { return Viewer(in, sight, piece.head, query); };
  const uint32_t first_span = viewer(item.first).first_span();
  const uint32_t end_span = viewer(item.first + kBlockQueries - 1).end_span();
  const uint32_t first_query = item.first + warp_number() * kTileQueries;
  const uint32_t own_first_span = viewer(first_query).first_span();
  const uint32_t own_end_span =
      viewer(first_query).is_there ? viewer(first_query + kTileQueries - 1).end_span() : 0;
  const auto pages_of = [&](uint32_t span) { return SpanPages::of(in.cache, sight, piece.head, span); };
  if constexpr (kWidth > 0) SharedSpans<kWidth>::fetch(pages_of(first_span), first_span);

  QueryTile<kForm, kWidth> tile(in, sight, piece, first_query);
  Weights all[2];
  float sums[8 * tile.kChunks] = {};
  // Warps that share nothing need not keep step.
  for (uint32_t span = kWidth > 0 ? first_span : own_first_span;
       span < (kWidth > 0 ? end_span : own_end_span); ++span) {
    SpanPages pages;
    if constexpr (kWidth > 0) {
      pages = SharedSpans<kWidth>::await(span);
      if (span + 1 < end_span) SharedSpans<kWidth>::fetch(pages_of(span + 1), span + 1);
      if (span < own_first_span || span >= own_end_span) continue;
    } else {
      pages = pages_of(span);
    }
    Weights weights[2];
    tile.weigh(pages, span, weights);
    const Merge merges[2] = {{all[0], weights[0]}, {all[1], weights[1]}};
    // Found again, so that the values' addresses need no registers until now.
    if constexpr (kWidth == 0) pages = pages_of(span);
    tile.mix(pages, [&](int i, int half, float sum) { sums[i] = merges[half](sums[i], sum); });
  }
  // Worked out again, so that the loop need not keep them in registers.
  const Viewer owners[2] = {viewer(first_query + lane_number() / 4),
                            viewer(first_query + lane_number() / 4 + 8)};
  const float factors[2] = {closing_factor(in, owners[0].head, all[0]),
                            closing_factor(in, owners[1].head, all[1])};
  SNUG_UNROLL
  for (int i = 0; i < 8 * tile.kChunks; ++i) {
    const Viewer& own = owners[i % 4 / 2];
    if (own.is_there) write_attended(in, own.row, own.head, tile.column_of(i), sums[i] * factors[i % 4 / 2]);
  }
}

template <CacheForm kForm, uint32_t kWidth>
SNUG_KERNEL(kBlockThreads, 1)
attend_to_all_spans(SNUG_ARGUMENTS AttentionArguments in) {
  const AttentionWork& work = in.pass->attention[in.cache.kind];
  if (!start_block(block_x() < work.whole.count)) return;
  for (uint32_t index = block_x(); index < work.whole.count; index += grid_x()) {
    const AttentionItem item = work.whole.items[index];
    attend_in_turn<kForm, kWidth>(in, work.sights[item.sequence], item);
    if constexpr (kWidth > 0) sync_block();
  }
}

// An f32 cache keeps all its bits, so this does without tensor cores: a warp takes one query at a time.
SNUG_DEVICE Weights attend_in_f32(const AttentionArguments& in, const Viewer& viewer, const Sight& sight,
                                  uint32_t span, HeadPiece piece, float (&sums)[kPieceColumns / 32]) {
  const uint32_t width = in.cache.width;
  const float* const query = static_cast<const float*>(in.queries) +
                             (size_t{viewer.row} * in.cache.heads * in.group + viewer.head) * width;
  float scores[2];
  SNUG_UNROLL
  for (int half = 0; half < 2; ++half) {
    const auto* const keys = reinterpret_cast<const float*>(
        page_of(in.cache, sight, piece.head, false, span * kSpanPages + 2 * half + lane_number() / 16));
    float sum = 0;
    SNUG_UNROLL_BY(8)
    for (uint32_t column = 0; column < width; ++column)
      sum = fmaf(query[column], keys[f32_index(false, width, lane_number() % 16, column)], sum);
    const uint32_t key = span * kSpanCells + 32 * half + lane_number();
    const float score = in.cap != 0 ? capped(sum * in.scale, in.cap) : sum * in.scale;
    scores[half] = viewer.masked(viewer.biased(in, score, key), key);
  }
  const float highest = across_lanes(fmaxf(fmaxf(scores[0], scores[1]), kNoScore), Highest());
  auto* const shares = reinterpret_cast<float*>(shared_memory()) + warp_number() * kSpanCells;
  SNUG_UNROLL
  for (int half = 0; half < 2; ++half)
    shares[32 * half + lane_number()] = scores[half] = power_of_two(scores[half] - highest);
  sync_warp();
  SNUG_UNROLL
  for (float& sum : sums) sum = 0;
  SNUG_UNROLL_BY(1)
  for (uint32_t page = 0; page < kSpanPages; ++page) {
    const auto* const values =
        reinterpret_cast<const float*>(page_of(in.cache, sight, piece.head, true, span * kSpanPages + page));
    SNUG_UNROLL
    for (uint32_t i = 0; i < kPieceColumns / 32; ++i) {
      const uint32_t column = piece.first_column + 32 * i + lane_number();
      if (column >= in.cache.value_width) continue;
      SNUG_UNROLL
      for (uint32_t cell = 0; cell < kPageCells; ++cell) {
        // A masked key of a latent cache may be no number.
        const float value = values[f32_index(in.cache.is_latent == 0, width, cell, column)];
        sums[i] = fmaf(shares[page * kPageCells + cell], fabsf(value) <= FLT_MAX ? value : 0, sums[i]);
      }
    }
  }
  sync_warp();
  return {highest, across_lanes(scores[0] + scores[1], Sum())};
}

template <bool kIsSplit>
SNUG_KERNEL(kBlockThreads, 1)
attend_to_f32(SNUG_ARGUMENTS AttentionArguments in) {
  constexpr uint32_t kSums = kPieceColumns / 32;
  const AttentionWork& work = in.pass->attention[in.cache.kind];
  const ItemList list = kIsSplit ? work.split : work.whole;
  if (!start_block(block_x() < list.count)) return;
  const HeadPiece piece(in.cache);
  const auto column_of = [&](uint32_t i) { return piece.first_column + 32 * i + lane_number(); };
  for (uint32_t index = block_x(); index < list.count; index += grid_x()) {
    const AttentionItem item = list.items[index];
    const Sight sight = work.sights[item.sequence];
    for (uint32_t query = warp_number(); query < (kIsSplit ? kTileQueries : kBlockQueries);
         query += kBlockThreads / 32) {
      const Viewer viewer(in, sight, piece.head, item.first + query);
      if (!viewer.is_there) break;
      Weights all;
      float totals[kSums] = {};
      for (uint32_t span = kIsSplit ? item.span : viewer.first_span();
           span < (kIsSplit ? item.span + 1 : viewer.end_span()); ++span) {
        float sums[kSums];
        const Weights weights = attend_in_f32(in, viewer, sight, span, piece, sums);
        const Merge merge(all, weights);
        SNUG_UNROLL
        for (uint32_t i = 0; i < kSums; ++i) totals[i] = kIsSplit ? sums[i] : merge(totals[i], sums[i]);
        if (kIsSplit) all = weights;
      }
      float* const partial = kIsSplit ? partial_of(in, sight, viewer.token, viewer.head, item.span) : nullptr;
      if (kIsSplit && column_of(0) == 0) write_weights(in, partial, all);
      const float factor = closing_factor(in, viewer.head, all);
      SNUG_UNROLL
      for (uint32_t i = 0; i < kSums; ++i) {
        if (!kIsSplit) write_attended(in, viewer.row, viewer.head, column_of(i), totals[i] * factor);
        if (kIsSplit && column_of(i) < in.cache.value_width) partial[column_of(i)] = totals[i];
      }
    }
  }
}

SNUG_KERNEL(kPieceColumns, 1) merge_spans(SNUG_ARGUMENTS AttentionArguments in) {
  constexpr uint32_t kAtOnce = 16;
  let_next_kernel_start();
  const AttentionWork& work = in.pass->attention[in.cache.kind];
  const uint32_t width = in.cache.value_width;
  const uint32_t count = work.merge.count;
  const uint32_t head = block_y() % (in.cache.heads * in.group);
  const uint32_t column = block_y() / (in.cache.heads * in.group) * kPieceColumns + thread_number();
  if (count == 0 && block_x() == 0) wait_for_previous_kernel();
  for (uint32_t index = block_x(); index < count; index += grid_x()) {
    const AttentionItem item = work.merge.items[index];
    const Sight sight = work.sights[item.sequence];
    if (index == block_x()) wait_for_previous_kernel();
    if (column >= width) continue;
    Weights all;
    float sum = 0;
    for (uint32_t first = 0; first < sight.spans; first += kAtOnce) {
      Weights weights[kAtOnce];
      float sums[kAtOnce];
      SNUG_UNROLL
      for (uint32_t i = 0; i < kAtOnce; ++i) {
        const float* const partial =
            partial_of(in, sight, item.first, head, sight.first_span + smaller(first + i, sight.spans - 1));
        weights[i] = {partial[width], partial[width + 1]};
        sums[i] = partial[column];
      }
      SNUG_UNROLL
      for (uint32_t i = 0; i < kAtOnce; ++i) {
        if (first + i < sight.spans) sum = Merge(all, weights[i])(sum, sums[i]);
      }
    }
    write_attended(in, sight.first_row + item.first, head, column, sum * closing_factor(in, head, all));
  }
}

template <CacheForm kForm, uint32_t kWidth>
Kernel<AttentionArguments> kernel_for(bool is_split) {
  if (is_split) return {attend_to_one_span<kForm, kWidth>, 32};
  return {attend_to_all_spans<kForm, kWidth>, kBlockThreads, SharedSpans<kWidth>::kBytes};
}

}  // namespace

Kernel<AttentionArguments> attention_kernel(const AttentionArguments& arguments, bool is_split) {
  const CacheForm form = arguments.cache.form;
  const uint32_t width = arguments.cache.width;
  if (form == CacheForm::f32)
    return {is_split ? attend_to_f32<true> : attend_to_f32<false>, kBlockThreads,
            kBlockThreads / 32 * kSpanCells * uint32_t{sizeof(float)}};
  if (form == CacheForm::q8) return kernel_for<CacheForm::q8, 0>(is_split);
  if (width == 64) return kernel_for<CacheForm::f16, 64>(is_split);
  return width == 128 && !has_position_bias(arguments) ? kernel_for<CacheForm::f16, 128>(is_split)
                                                       : kernel_for<CacheForm::f16, 0>(is_split);
}

Kernel<AttentionArguments> merge_kernel() { return {merge_spans, kPieceColumns}; }

}  // namespace snug::cuda
