#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/cache_formats.h"
#include "backend/cpu/kernels/elementwise.h"
#include "backend/cpu/kernels/product.h"
#include "graph/pass.h"

namespace snug::cpu {

// Turns a block's scores into weights, and rescales what has been gathered so far to the new maximum.
template <typename Lanes>
void weigh_scores(float* scores, size_t count, RunningSoftmax& softmax, float* sums, size_t padded_sums) {
  using Floats = typename Lanes::Floats;
  Floats highest = splat<Lanes>(softmax.largest);
  for (size_t at = 0; at < count; at += Lanes::kCount) {
    const Floats visible = keep_first<Lanes>(load<Floats>(scores + at), count - at, -__builtin_inff());
    store(visible, scores + at);
    highest = larger(highest, visible);
  }
  const float largest = largest_lane<Lanes>(highest);
  Floats total{};
  for (size_t at = 0; at < count; at += Lanes::kCount) {
    const Floats exponent = load<Floats>(scores + at) - largest;
    // A weight too small to matter could make its products subnormal, and slow.
    const Floats weights = exponent < -60.0F ? Floats{} : exponential<Lanes>(exponent);
    store(weights, scores + at);
    total += weights;
  }
  const Floats shrink = exponential<Lanes>(splat<Lanes>(softmax.largest - largest));
  softmax.largest = largest;
  softmax.total = softmax.total * shrink[0] + sum_of_lanes<Lanes>(total);
  for (size_t at = 0; at < padded_sums; at += Lanes::kCount)
    store(load<Floats>(sums + at) * shrink, sums + at);
}

// Softmax attention, a block of positions at a time, with a running maximum and sum for each row. Blocks
// are aligned to absolute positions, and a row's arithmetic never depends on the rows beside it, so the
// result is the same however a prompt is cut into passes.
template <typename Lanes>
class Attention {
 public:
  static void run(const AttentionJob& job) { Attention(job).attend(); }

 private:
  using Floats = typename Lanes::Floats;
  using F32 = FloatCache<Lanes, 4>;
  using F16 = FloatCache<Lanes, 2>;
  using Q8 = Q8Cache<Lanes>;
  static constexpr size_t kBlockTokens = 128;
  static constexpr size_t kLatentBlockTokens = 64;  // Their values must fit in the workspace.
  static constexpr size_t kMostRows = AttentionJob::kMostRows;
  static constexpr size_t kGroupRows = kMostTokens<Lanes>;
  static constexpr size_t kPerStrip = kVectorsPerStrip<Lanes>;
  static constexpr float kInfinity = __builtin_inff();
  static_assert(kPageTokens == kStripRows, "a page of keys is a strip");

  explicit Attention(const AttentionJob& job)
      : job_(job),
        is_latent_(job.values == nullptr),
        block_tokens_(is_latent_ ? kLatentBlockTokens : kBlockTokens),
        padded_key_width_((job.head_width + kStripRows - 1) / kStripRows * kStripRows),
        padded_width_((job.value_width + kStripRows - 1) / kStripRows * kStripRows),
        scores_(job.workspace),
        sums_(scores_ + kGroupRows * kBlockTokens),
        latent_values_(sums_ + kMostRows * padded_width_) {}

  void attend() {
    std::memset(sums_, 0, job_.row_count * padded_width_ * sizeof(float));
    for (size_t row = 0; row < job_.row_count; ++row) {
      softmax_[row].largest = job_.sinks != nullptr ? job_.sinks[job_.rows[row].head] : -kInfinity;
      softmax_[row].total = job_.sinks != nullptr ? 1 : 0;
    }
    size_t first_row = 0;
    for (start_ = job_.rows[0].first / block_tokens_ * block_tokens_;
         start_ < job_.rows[job_.row_count - 1].length; start_ += block_tokens_) {
      while (job_.rows[first_row].length <= start_) ++first_row;
      while (end_row_ < job_.row_count && job_.rows[end_row_].first < start_ + block_tokens_) ++end_row_;
      if (is_latent_) with_format([&]<typename Format>() { turn_latents<Format>(); });
      attend_from<kGroupRows>(first_row);
    }
    for (size_t row = 0; row < job_.row_count; ++row) {
      const float* const sums = sums_ + row * padded_width_;
      const float inverse = 1 / softmax_[row].total;
      for (size_t column = 0; column < job_.value_width; ++column)
        job_.rows[row].out[column] = sums[column] * inverse;
    }
  }

  // The row sees this block's positions from the first of these up to the second.
  [[nodiscard]] size_t skipped_by(size_t row) const {
    return larger<size_t>(job_.rows[row].first, start_) - start_;
  }
  [[nodiscard]] size_t seen_by(size_t row) const {
    return smaller(block_tokens_, job_.rows[row].length - start_);
  }

  [[nodiscard]] size_t page_offset(size_t token) const {
    return job_.pages[(start_ + token) / kPageTokens] * job_.page_bytes;
  }

  template <typename Visit>
  SNUG_INLINE void with_format(const Visit& visit) const {
    if (job_.type == CacheType::f16) return visit.template operator()<F16>();
    if (job_.type == CacheType::f32) return visit.template operator()<F32>();
    visit.template operator()<Q8>();
  }

  // Lays the block's keys' first columns out as pages of f32 values.
  template <typename Format>
  void turn_latents() {
    for (size_t token = 0; token < seen_by(job_.row_count - 1); token += Lanes::kCount) {
      const std::byte* const page = job_.keys + page_offset(token);
      for (size_t column = 0; column < padded_width_; ++column) {
        const Floats keys = Format::key(page, padded_key_width_, column, token % kPageTokens);
        SNUG_UNROLL
        for (size_t i = 0; i < Lanes::kCount; ++i)
          latent_values_[(token + i) * padded_width_ + column] = keys[i];
      }
    }
  }

  template <size_t kRows>
  void attend_from(size_t row) {
    for (; row + kRows <= end_row_; row += kRows) {
      with_format([&]<typename Format>() { score<Format, kRows>(row); });
      for (size_t i = 0; i < kRows; ++i) weigh(row + i, scores_ + i * kBlockTokens);
      // What only the earlier rows see; what they all see, together; and what only the later ones see.
      const size_t first = skipped_by(row + kRows - 1);
      const size_t end = larger(first, seen_by(row));
      for (size_t i = 0; i + 1 < kRows; ++i)
        mix<1>(row + i, scores_ + i * kBlockTokens, skipped_by(row + i), smaller(first, seen_by(row + i)));
      mix<kRows>(row, scores_, first, end);
      for (size_t i = 1; i < kRows; ++i) mix<1>(row + i, scores_ + i * kBlockTokens, end, seen_by(row + i));
    }
    if constexpr (kRows > 1) {
      if (row < end_row_) attend_from<kRows - 1>(row);
    }
  }

  template <typename Format, size_t kRows>
  void score(size_t first_row) {
    constexpr size_t kPages = kStripsFor<Lanes, kRows>;
    constexpr size_t kVectors = kPages * kPerStrip;
    const size_t seen = seen_by(first_row + kRows - 1);
    const size_t skipped = skipped_by(first_row);
    for (size_t token = skipped - skipped % (kPages * kPageTokens); token < seen;
         token += kPages * kPageTokens) {
      const std::byte* keys[kPages];
      // Each page's values are prefetched meanwhile.
      const ptrdiff_t to_values = is_latent_ ? 0 : job_.values - job_.keys;
      SNUG_UNROLL
      for (size_t page = 0; page < kPages; ++page) {
        keys[page] = job_.keys + page_offset(larger(skipped, smaller(token + page * kPageTokens, seen - 1)));
      }
      Floats sums[kRows][kVectors] = {};
      for (size_t column = 0; column < job_.head_width; ++column) {
        SNUG_UNROLL
        for (size_t page = 0; page < kPages; ++page)
          __builtin_prefetch(keys[page] + to_values + column * kPageTokens * Format::kElementBytes);
        Floats key[kVectors];
        SNUG_UNROLL
        for (size_t v = 0; v < kVectors; ++v) {
          key[v] = Format::key(keys[v / kPerStrip], padded_key_width_, column, v % kPerStrip * Lanes::kCount);
        }
        SNUG_UNROLL
        for (size_t row = 0; row < kRows; ++row) {
          const Floats query = splat<Lanes>(job_.rows[first_row + row].query[column]);
          SNUG_UNROLL
          for (size_t v = 0; v < kVectors; ++v)
            sums[row][v] = Lanes::add_product(sums[row][v], key[v], query);
        }
      }
      SNUG_UNROLL
      for (size_t row = 0; row < kRows; ++row) {
        SNUG_UNROLL
        for (size_t v = 0; v < kVectors; ++v) {
          store(sums[row][v] * job_.scale, scores_ + row * kBlockTokens + token + v * Lanes::kCount);
        }
      }
    }
  }

  void weigh(size_t row, float* scores) {
    const size_t seen = seen_by(row);
    if (job_.cap != 0) cap_row<Lanes>(scores, job_.cap, seen, scores);
    if (job_.add_bias != nullptr) job_.add_bias(job_.bias_context, job_.rows[row], start_, seen, scores);
    for (size_t at = 0; at < skipped_by(row); ++at) scores[at] = -kInfinity;
    weigh_scores<Lanes>(scores, seen, softmax_[row], sums_ + row * padded_width_, padded_width_);
  }

  // Adds the weighted values of the block's positions from `first` to `end`.
  template <size_t kRows>
  void mix(size_t first_row, const float* weights, size_t first, size_t end) {
    if (first >= end) return;
    if (is_latent_) return mix_as<F32, kRows>(first_row, weights, first, end);
    with_format([&]<typename Format>() { mix_as<Format, kRows>(first_row, weights, first, end); });
  }

  template <typename Format, size_t kRows>
  void mix_as(size_t first_row, const float* weights, size_t first, size_t end) {
    constexpr size_t kStrips = kStripsFor<Lanes, kRows>;
    size_t column = 0;
    for (; column + kStrips * kStripRows <= padded_width_; column += kStrips * kStripRows) {
      mix_columns<Format, kRows, kStrips * kPerStrip>(first_row, weights, first, end, column);
    }
    for (; column < padded_width_; column += kStripRows) {
      mix_columns<Format, kRows, kPerStrip>(first_row, weights, first, end, column);
    }
  }

  [[nodiscard]] SNUG_INLINE const std::byte* value_page(size_t token) const {
    if (!is_latent_) return job_.values + page_offset(token);
    return reinterpret_cast<const std::byte*>(latent_values_ + (token - token % kPageTokens) * padded_width_);
  }

  template <typename Format, size_t kRows, size_t kVectors>
  void mix_columns(size_t first_row, const float* weights, size_t first, size_t end, size_t column) {
    float* const kept = sums_ + first_row * padded_width_ + column;
    Floats sums[kRows][kVectors];
    SNUG_UNROLL
    for (size_t row = 0; row < kRows; ++row) {
      SNUG_UNROLL
      for (size_t v = 0; v < kVectors; ++v)
        sums[row][v] = load<Floats>(kept + row * padded_width_ + v * Lanes::kCount);
    }
    constexpr size_t kTokenBytes = kVectors * Lanes::kCount * Format::kElementBytes;
    const size_t width = padded_width_;
    const size_t last_token = job_.rows[job_.row_count - 1].length - 1 - start_;
    for (size_t token = first; token < end;) {
      const std::byte* const page = value_page(token);
      // The next block's keys are prefetched meanwhile, as many bytes as are read.
      const std::byte* const ahead = job_.keys + page_offset(smaller(token + block_tokens_, last_token)) +
                                     column * kPageTokens * Format::kElementBytes;
      const size_t page_token = token - token % kPageTokens;
      const size_t end_cell = smaller<size_t>(kPageTokens, end - page_token);
      for (size_t cell = token - page_token; cell < end_cell; ++cell) {
        SNUG_UNROLL
        for (size_t at = 0; at < kTokenBytes; at += kStepBytes)
          __builtin_prefetch(ahead + cell * kTokenBytes + at);
        Floats value[kVectors];
        SNUG_UNROLL
        for (size_t v = 0; v < kVectors; ++v)
          value[v] = Format::value(page, width, cell, column + v * Lanes::kCount);
        SNUG_UNROLL
        for (size_t row = 0; row < kRows; ++row) {
          const Floats weight = splat<Lanes>(weights[row * kBlockTokens + page_token + cell]);
          SNUG_UNROLL
          for (size_t v = 0; v < kVectors; ++v)
            sums[row][v] = Lanes::add_product(sums[row][v], value[v], weight);
        }
      }
      token = page_token + end_cell;
    }
    SNUG_UNROLL
    for (size_t row = 0; row < kRows; ++row) {
      SNUG_UNROLL
      for (size_t v = 0; v < kVectors; ++v)
        store(sums[row][v], kept + row * padded_width_ + v * Lanes::kCount);
    }
  }

  const AttentionJob job_;
  const bool is_latent_;
  const size_t block_tokens_;
  const size_t padded_key_width_;
  const size_t padded_width_;  // Of values.
  float* const scores_;        // [kGroupRows][kBlockTokens]
  float* const sums_;          // [row][padded_width_]
  float* const latent_values_;
  size_t start_ = 0;    // The block's first position.
  size_t end_row_ = 0;  // The first whose window begins after the block.
  RunningSoftmax softmax_[kMostRows] = {};
};

}  // namespace snug::cpu
