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
    const Seen seen = sight.seen[token];
    first_seen = seen.first;
    end_seen = seen.end;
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
  return in.partials + (slot * in.cache.heads * in.group + head) * (in.cache.value_width + 2);
}

SNUG_DEVICE void write_weights(const AttentionArguments& in, float* partial, Weights weights) {
  partial[in.cache.value_width] = weights.highest;
  partial[in.cache.value_width + 1] = weights.total;
}

// What turns a head's sums of weighted values into its result. A sink that overflows leaves 0, rightly.
SNUG_DEVICE float closing_factor(const AttentionArguments& in, uint32_t head, Weights all) {
  const float sink = in.sinks != nullptr ? power_of_two(in.sinks[head] * kLog2E - all.highest) : 0;
  return quick_divide(1, all.total + sink);
}

SNUG_DEVICE void write_attended(const AttentionArguments& in, uint32_t row, uint32_t head, uint32_t column,
                                float value) {
  if (column < in.cache.value_width) write(in.out, row, head * in.cache.value_width + column, value);
}

// 16 columns of a lane's two queries, as mma's first operand. A head has so many `chunks` of them.
SNUG_DEVICE void load_queries(const AttentionArguments& in, const Viewer (&viewers)[2], uint32_t chunks,
                              uint32_t chunk, uint32_t (&registers)[4]) {
  SNUG_UNROLL
  for (int r = 0; r < 4; ++r) {
    const size_t head = size_t{viewers[r % 2].row} * in.cache.heads * in.group + viewers[r % 2].head;
    registers[r] =
        static_cast<const uint32_t*>(in.queries)[(head * chunks + chunk) * 8 + r / 2 * 4 + lane_number() % 4];
  }
}

// What a block's second number stands for.
struct HeadPiece {
  uint32_t head, first_column;

  SNUG_DEVICE explicit HeadPiece(const Cache& cache, uint32_t columns = kPieceColumns)
      : head(block_y() % cache.heads), first_column(block_y() / cache.heads * columns) {}
};

}  // namespace snug::cuda
