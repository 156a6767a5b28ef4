#include "backend/cpu/kv_cache.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "backend/cpu/costs/state_costs.h"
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

// See kernels/cache_formats.h.
void KvCache::store_head(const float* from, std::byte* page, size_t cell, bool is_key) const {
  const size_t width = kind_.head_width;
  const size_t first = is_key ? cell : cell * padded_width(width);
  const size_t spacing = is_key ? kPageTokens : 1;
  if (type_ == CacheType::q8) {
    std::byte* const codes = page + state_costs::q8_scale_bytes(kind_) + first;
    for (size_t column = 0, run = 0; column < width; column += state_costs::kQ8RunColumns, ++run) {
      const uint16_t scale =
          round_to_q8(from + column, std::min<size_t>(state_costs::kQ8RunColumns, width - column),
                      codes + column * spacing, spacing);
      std::memcpy(page + (run * kPageTokens + cell) * sizeof(scale), &scale, sizeof(scale));
    }
    return;
  }
  for (size_t i = 0; i < width; ++i) {
    if (type_ == CacheType::f32) {
      std::memcpy(page + (first + i * spacing) * sizeof(float), from + i, sizeof(float));
    } else {
      const uint16_t half = round_to_f16(from[i]);
      std::memcpy(page + (first + i * spacing) * sizeof(half), &half, sizeof(half));
    }
  }
}

void KvCache::store(Device& device, const StateSlot& slot, std::span<const Segment> segments,
                    const Rows& keys, const Rows& values) {
  const size_t width = kind_.head_width;
  device.for_each_row(kind_.heads, 8 * keys.count * width, [&](size_t head) {
    size_t row = 0;
    for (const Segment& segment : segments) {
      for (size_t token = 0; token < segment.tokens.size(); ++token, ++row) {
        const size_t position = segment.first_position + token;
        const size_t page_offset = segment.pages[slot.kind][position / kPageTokens] * page_bytes_;
        const size_t cell = position % kPageTokens;
        store_head(keys[row] + head * width, keys_of(slot.layer, head) + page_offset, cell, true);
        if (kind_.latent_width == 0)
          store_head(values[row] + head * width, values_of(slot.layer, head) + page_offset, cell, false);
      }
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
      rows[i] = {queries[first_token_row + token] + query_head * width,
                 out[first_token_row + token] + size_t{query_head} * kind_.value_width(),
                 kind_.first_seen(position),
                 kind_.end_seen(position, segment->encoded_tokens),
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
