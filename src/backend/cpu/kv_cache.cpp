#include "backend/cpu/kv_cache.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "backend/cpu/costs/state_costs.h"
#include "graph/image_geometry.h"
#include "graph/scratch_layout.h"

namespace snug::cpu {
namespace {

// Returns the scale, as f16.
uint16_t round_to_q8(const float* from, size_t count, std::byte* codes, size_t spacing) {
  constexpr float kMostCode = 127;
  float largest = 0;
  for (size_t i = 0; i < count; ++i) largest = std::max(largest, std::abs(from[i]));
  const uint16_t half = round_to_f16(largest / kMostCode);
  float scale = 0;
  kF16.decode(reinterpret_cast<const std::byte*>(&half), 1, &scale);
  const float inverse = scale > 0 ? 1 / scale : 0;
  for (size_t i = 0; i < count; ++i) {
    // In this order, a NaN is limited too.
    const float limited = std::max(-kMostCode, std::min(kMostCode, from[i] * inverse));
    codes[i * spacing] = static_cast<std::byte>(static_cast<int>(limited + (state_costs::kQ8Zero + 0.5F)));
  }
  return half;
}

// Element i is the array's first + i * spacing.
struct Strided {
  std::byte* array;
  size_t first;
  size_t spacing;

  template <typename Element>
  void set(size_t index, Element element) const {
    std::memcpy(array + (first + index * spacing) * sizeof(element), &element, sizeof(element));
  }
};

// Only q8 has scales.
void store_numbers(const float* from, size_t width, CacheType type, const Strided& numbers,
                   const Strided& scales) {
  constexpr size_t kRun = state_costs::kQ8RunColumns;
  if (type == CacheType::q8) {
    for (size_t column = 0; column < width; column += kRun) {
      std::byte* const codes = numbers.array + numbers.first + column * numbers.spacing;
      scales.set(column / kRun,
                 round_to_q8(from + column, std::min(kRun, width - column), codes, numbers.spacing));
    }
  } else if (type == CacheType::f32) {
    for (size_t i = 0; i < width; ++i) numbers.set(i, from[i]);
  } else {
    for (size_t i = 0; i < width; ++i) numbers.set(i, round_to_f16(from[i]));
  }
}

// A sparse kind's cell.
void store_whole(const float* from, size_t width, CacheType type, std::byte* cell) {
  store_numbers(from, width, type, {cell, 0, 1}, {cell + padded_width(width), 0, 1});
}

void add_position_bias(const void* context, const AttentionJob::Row& row, size_t first_position, size_t count,
                       float* scores) {
  const ScoreBias& bias = *static_cast<const ScoreBias*>(context);
  const auto first_distance = static_cast<int32_t>(first_position) - static_cast<int32_t>(row.position);
  const auto end = static_cast<int32_t>(count);
  if (bias.table == nullptr) {
    const float slope = bias.rule->slopes[row.head];
    for (int32_t i = 0; i < end; ++i) scores[i] += slope * static_cast<float>(first_distance + i);
    return;
  }
  const auto farthest = static_cast<int32_t>(bias.rule->buckets.size() / 2);
  const uint32_t* const middle = bias.rule->buckets.data() + farthest;
  for (int32_t i = 0; i < end; ++i) {
    scores[i] +=
        bias.table[middle[std::clamp(first_distance + i, -farthest, farthest)] * bias.heads + row.head];
  }
}

}  // namespace

void SparseLayer::store(const float* from, std::byte* cell) const {
  store_whole(from, kind->head_width, type, cell);
}

KvCache::KvCache(const StateKind& kind, CacheType type, uint32_t page_count, Arena& arena)
    : kind_(kind),
      type_(type),
      page_bytes_(state_costs::head_page_bytes(kind, type)),
      page_count_(page_count),
      memory_(arena.take_bytes(state_costs::pool_bytes(kind, type, page_count))) {}

std::byte* KvCache::keys_of(uint32_t layer, size_t head) const {
  const size_t arrays = kind_.latent_width > 0 ? 1 : 2;
  return memory_.data() + (size_t{layer} * kind_.heads + head) * arrays * page_count_ * page_bytes_;
}

std::byte* KvCache::values_of(uint32_t layer, size_t head) const {
  return kind_.latent_width > 0 ? nullptr : keys_of(layer, head) + page_count_ * page_bytes_;
}

SparseLayer KvCache::sparse_layer(const StateSlot& slot) const {
  const size_t array_bytes = page_count_ * page_bytes_;
  const size_t values_offset = kind_.latent_width > 0 ? 0 : array_bytes;
  return {&kind_,
          slot.kind,
          type_,
          keys_of(slot.layer, 0),
          array_bytes + values_offset,
          values_offset,
          page_bytes_,
          state_costs::cell_bytes(kind_, type_)};
}

float* KvCache::patch_rows() const { return reinterpret_cast<float*>(keys_of(kind_.layer_count, 0)); }

// See kernels/cache_formats.h.
void KvCache::store_head(const float* from, std::byte* page, size_t cell, bool is_key) const {
  const size_t width = kind_.head_width;
  if (kind_.is_sparse) return store_whole(from, width, type_, page + cell * (page_bytes_ / kPageTokens));
  std::byte* const numbers = page + (type_ == CacheType::q8 ? state_costs::q8_scale_bytes(kind_) : 0);
  store_numbers(from, width, type_,
                {numbers, is_key ? cell : cell * padded_width(width), is_key ? kPageTokens : 1},
                {page, cell, kPageTokens});
}

void KvCache::store(Device& device, const StateSlot& slot, std::span<const Segment> segments,
                    const Rows& keys, const Rows& values) {
  const size_t width = kind_.head_width;
  // There may be fewer heads than threads. A page's keys share cache lines, so a piece is several pages.
  constexpr size_t kPieceRows = 4 * kPageTokens;
  const size_t pieces = ceil_div(keys.count, kPieceRows);
  device.for_each_row(kind_.heads * pieces, 8 * std::min(keys.count, kPieceRows) * width, [&](size_t item) {
    const size_t head = item / pieces;
    size_t row = item % pieces * kPieceRows;
    const size_t end = row + kPieceRows;
    size_t first_row = 0;
    for (const Segment& segment : segments) {
      for (; row < std::min(end, first_row + segment.tokens.size()); ++row) {
        const size_t position = segment.first_position + row - first_row;
        const size_t page_offset = segment.pages[slot.kind][position / kPageTokens] * page_bytes_;
        const size_t cell = position % kPageTokens;
        store_head(keys[row] + head * width, keys_of(slot.layer, head) + page_offset, cell, true);
        if (kind_.latent_width == 0)
          store_head(values[row] + head * width, values_of(slot.layer, head) + page_offset, cell, false);
      }
      first_row += segment.tokens.size();
    }
  });
}

void KvCache::attend(Device& device, const Attend& action, const ScoreBias& bias,
                     std::span<const Segment> segments, const Rows& queries, const Rows& out) const {
  const size_t width = kind_.head_width;
  // The query heads that share one head of the cache read it together, token after token.
  const size_t group = queries.width / width / kind_.heads;
  const size_t query_rows = queries.count * group * kind_.heads;
  const size_t rows_per_job =
      std::clamp<size_t>(query_rows / device.pool().thread_count(), 1, AttentionJob::kMostRows);
  const auto jobs_in = [&](const Segment& segment) {
    return ceil_div(segment.tokens.size() * group, rows_per_job);
  };
  size_t jobs_per_head = 0;
  for (const Segment& segment : segments) jobs_per_head += jobs_in(segment);

  device.pool().for_each(jobs_per_head * kind_.heads, [&](size_t item, size_t thread) {
    const size_t head = item / jobs_per_head;
    // Late tokens take longest, so they go first.
    size_t job = jobs_per_head - 1 - item % jobs_per_head;
    size_t first_token_row = 0;
    const Segment* segment = segments.data();
    for (; job >= jobs_in(*segment); ++segment) {
      job -= jobs_in(*segment);
      first_token_row += segment->tokens.size();
    }
    std::array<AttentionJob::Row, AttentionJob::kMostRows> rows{};
    const size_t row_count = std::min(rows_per_job, segment->tokens.size() * group - job * rows_per_job);
    for (size_t i = 0; i < row_count; ++i) {
      const size_t token = (job * rows_per_job + i) / group;
      const auto query_head = static_cast<uint32_t>(head * group + (job * rows_per_job + i) % group);
      const auto position = static_cast<uint32_t>(segment->first_position + token);
      const Span seen = seen_from(kind_, *segment, position);
      rows[i] = {queries[first_token_row + token] + query_head * width,
                 out[first_token_row + token] + size_t{query_head} * kind_.value_width(),
                 seen.first,
                 seen.end,
                 position,
                 query_head};
    }
    device.kernels().attend({keys_of(action.state.layer, head), values_of(action.state.layer, head), type_,
                             page_bytes_, segment->pages[action.state.kind].data(), width,
                             kind_.value_width(), action.scale, action.cap, bias.sinks, rows.data(),
                             row_count, reinterpret_cast<float*>(device.workspace(thread)),
                             bias.rule != nullptr ? add_position_bias : nullptr, &bias});
  });
}

}  // namespace snug::cpu
