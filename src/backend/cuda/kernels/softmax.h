#pragma once

#include "backend/cuda/kernels/cache.h"
#include "backend/cuda/kernels/rows.h"

// What every kernel of attention shares: who sees what, the scores, and how spans merge.
namespace snug::cuda {

// The highest score of a span in which nothing is seen. Merging such a span changes nothing.
inline constexpr float kNoScore = -FLT_MAX;

// One head of one token.
struct Viewer {
  bool is_there;  // Otherwise it fills a tile up, as a copy of the last.
  uint32_t token, row, head, position;
  uint32_t first_seen, end_seen;

  Viewer() = default;
  SNUG_DEVICE Viewer(const AttentionArguments& in, const Sight& sight, uint32_t cache_head, uint32_t query) {
    is_there = query < sight.tokens * in.group;
    query = smaller(query, sight.tokens * in.group - 1);
    token = query / in.group;
    row = sight.first_row + token;
    head = cache_head * in.group + query % in.group;
    position = sight.first_position + token;
    first_seen = in.window != 0 ? position + 1 - smaller(position + 1, in.window) : 0;
    end_seen = sight.encoded_tokens != 0 ? sight.encoded_tokens : position + 1;
    if (in.window != 0) end_seen = smaller(end_seen, position + in.window);
  }

  [[nodiscard]] SNUG_DEVICE uint32_t first_span() const { return first_seen / kSpanCells; }
  [[nodiscard]] SNUG_DEVICE uint32_t end_span() const { return (end_seen + kSpanCells - 1) / kSpanCells; }

  [[nodiscard]] SNUG_DEVICE float biased(const AttentionArguments& in, float score, uint32_t key) const {
    const auto distance = static_cast<int32_t>(key - position);
    if (in.slopes != nullptr) score += in.slopes[head] * static_cast<float>(distance);
    if (in.bias_table == nullptr) return score;
    const auto farthest = static_cast<int32_t>(in.farthest);
    return score + in.bias_table[in.buckets[farthest + smaller(larger(distance, -farthest), farthest)] *
                                     in.cache.heads * in.group +
                                 head];
  }
  // As a power of two.
  [[nodiscard]] SNUG_DEVICE float masked(float score, uint32_t key) const {
    return key - first_seen < end_seen - first_seen ? score * kLog2E : -INFINITY;
  }
};

constexpr bool has_position_bias(const AttentionArguments& in) {
  return in.slopes != nullptr || in.bias_table != nullptr;
}

// One span's softmax, or that of all so far.
struct Weights {
  float highest = kNoScore;
  float total = 0;
};

// Takes a span in. Every sum of weighted values then goes through the result.
struct Merge {
  float keep, take;

  Merge() = default;
  SNUG_DEVICE Merge(Weights& all, Weights span) {
    const float highest = larger(all.highest, span.highest);
    keep = power_of_two(all.highest - highest);
    take = power_of_two(span.highest - highest);
    all = {highest, (*this)(all.total, span.total)};
  }
  SNUG_DEVICE float operator()(float all, float span) const { return fmaf(span, take, all * keep); }
};

SNUG_DEVICE float* partial_of(const AttentionArguments& in, const Sight& sight, uint32_t token, uint32_t head,
                              uint32_t span) {
  const size_t slot = sight.first_slot + token * sight.spans + (span - sight.first_span);
  return in.partials + (slot * in.cache.heads * in.group + head) * (in.cache.width + 2);
}

SNUG_DEVICE void write_weights(const AttentionArguments& in, float* partial, Weights weights) {
  partial[in.cache.width] = weights.highest;
  partial[in.cache.width + 1] = weights.total;
}

SNUG_DEVICE void write_attended(const AttentionArguments& in, uint32_t row, uint32_t head, uint32_t column,
                                float sum, Weights all) {
  if (column < in.cache.width)
    write(in.out, row, head * in.cache.width + column, sum * quick_divide(1, all.total));
}

// What a block's second number stands for.
struct HeadPiece {
  uint32_t head, first_column;

  SNUG_DEVICE explicit HeadPiece(const Cache& cache)
      : head(block_y() % cache.heads), first_column(block_y() / cache.heads * kPieceColumns) {}
};

}  // namespace snug::cuda
