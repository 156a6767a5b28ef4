#include <algorithm>
#include <array>

#include "backend/cpu/costs/state_costs.h"
#include "backend/cpu/kv_cache.h"
#include "base/error.h"
#include "cpu/test_rows.h"
#include "support/stored_numbers.h"

namespace snug::cpu {
namespace {

enum class BiasKind { none, slopes, table };

struct Shape {
  uint32_t heads;
  uint32_t group;  // Query heads for each head of the cache.
  uint32_t head_width;
  uint32_t tokens;
  BiasKind bias = BiasKind::none;
  bool of_encoder = false;
  float query_limit = 2;
  uint32_t window = 0;
  uint32_t latent_width = 0;
  float cap = 0;
  bool has_sinks = false;
};

constexpr Shape kShapes[] = {
    {1, 1, 1, 1},
    {2, 3, 15, 17},
    {1, 1, 17, 129},
    {1, 2, 2, 257},
    {1, 25, 16, 5},
    {2, 1, 65, 33},
    {1, 4, 63, 16},
    {1, 24, 1024, 2},
    {1, 1, 8, 140, BiasKind::none, false, 500},
    {3, 1, 5, 131, BiasKind::slopes},
    {2, 1, 8, 40, BiasKind::table},
    {2, 1, 3, 133, BiasKind::table, true},
    {1, 2, 33, 15, BiasKind::none, true},
    {.heads = 2, .group = 2, .head_width = 9, .tokens = 40, .window = 1},
    {.heads = 1, .group = 1, .head_width = 8, .tokens = 150, .window = 3, .has_sinks = true},
    {.heads = 1, .group = 3, .head_width = 5, .tokens = 270, .window = 130, .cap = 1.5},
    {.heads = 1, .group = 5, .head_width = 41, .tokens = 70, .latent_width = 35},
    {.heads = 1, .group = 24, .head_width = 1024, .tokens = 2, .latent_width = 1022}};
constexpr CacheType kTypes[] = {CacheType::f32, CacheType::f16, CacheType::q8};

// One sequence's queries, keys and values.
class Problem {
 public:
  Problem(const Shape& shape, CacheType type)
      : shape_(shape),
        type_(type),
        value_width_(shape.latent_width > 0 ? shape.latent_width : shape.head_width),
        query_heads_(shape.heads * shape.group),
        scale_(1 / std::sqrt(static_cast<float>(shape.head_width))),
        queries_(shape.tokens, size_t{query_heads_} * shape.head_width, random_, shape.query_limit),
        keys_(shape.tokens, size_t{shape.heads} * shape.head_width, random_, 2),
        values_(shape.tokens, keys_.width, random_, 1) {
    for (uint32_t head = 0; head < query_heads_; ++head)
      rule_.slopes.push_back(0.6F / static_cast<float>(1 << head));
    rule_.buckets = random_.permutation(2 * kFarthest + 1);
    table_.resize(rule_.buckets.size() * query_heads_);
    for (float& entry : table_) entry = random_.within(3);
  }

  [[nodiscard]] std::string label() const {
    return fmt::format("cache type {}, {} x {} heads of {}, {} tokens", static_cast<int>(type_), shape_.heads,
                       shape_.group, shape_.head_width, shape_.tokens);
  }

  [[nodiscard]] std::vector<Expected> reference() const {
    const std::vector<double> keys = as_cached(keys_);
    const std::vector<double> values = as_cached(shape_.latent_width > 0 ? keys_ : values_);
    std::vector<Expected> expected;
    for (uint32_t token = 0; token < shape_.tokens; ++token) {
      for (uint32_t head = 0; head < query_heads_; ++head) {
        const size_t first_column = size_t{head / shape_.group} * shape_.head_width;
        const std::vector<double> weights = softmax(token, head, &keys[first_column]);
        for (size_t column = first_column; column < first_column + value_width_; ++column) {
          double sum = 0;
          for (size_t seen = 0; seen < weights.size(); ++seen)
            sum += weights[seen] * values[seen * keys_.width + column];
          expected.push_back({sum, 1e-6 * (2 + shape_.query_limit)});
        }
      }
    }
    return expected;
  }

  // In scattered pages, of a cache in which all else is NaN.
  TestRows run(Device& device, uint32_t tokens_at_once) {
    const StateKind kind{shape_.heads,  shape_.head_width,  shape_.of_encoder, 2,
                         shape_.window, shape_.latent_width};
    const auto page_count = static_cast<uint32_t>(ceil_div(shape_.tokens, kPageTokens) + 2);
    Arena arena(Arena::block_bytes(state_costs::pool_bytes(kind, type_, page_count)));
    KvCache cache(kind, type_, page_count, arena);
    PageTable pages = random_.permutation(page_count);
    const std::vector<TokenId> tokens(size_t{page_count} * kPageTokens);
    const auto segment = [&](uint32_t first, size_t count) {
      return std::array{Segment{std::span(tokens).first(count), first, 0, {&pages, 1}, shape_.tokens}};
    };
    const TestRows not_numbers(tokens.size(), keys_.width);
    for (const uint32_t layer : {0, 1})
      cache.store(device, {0, layer}, segment(0, tokens.size()), not_numbers, not_numbers);

    const Attend action{{0, 1}, scale_, std::nullopt, shape_.cap};
    const ScoreBias bias{shape_.bias == BiasKind::none ? nullptr : &rule_,
                         shape_.bias == BiasKind::table ? table_.data() : nullptr, query_heads_,
                         shape_.has_sinks ? table_.data() : nullptr};
    if (shape_.of_encoder) cache.store(device, action.state, segment(0, shape_.tokens), keys_, values_);
    TestRows out(shape_.tokens, size_t{query_heads_} * value_width_);
    for (uint32_t first = 0; first < shape_.tokens; first += tokens_at_once) {
      const size_t count = std::min(tokens_at_once, shape_.tokens - first);
      if (shape_.window > 0 && first >= shape_.window)
        std::fill_n(pages.begin(), (first + 1 - shape_.window) / kPageTokens, kNoPage);
      if (!shape_.of_encoder) {
        cache.store(device, action.state, segment(first, count), keys_.part(first, count),
                    values_.part(first, count));
      }
      cache.attend(device, action, bias, segment(first, count), queries_.part(first, count),
                   out.part(first, count));
    }
    return out;
  }

 private:
  static constexpr int kFarthest = 9;

  [[nodiscard]] std::vector<double> as_cached(const Rows& rows) const {
    std::vector<double> cached(rows.count * rows.width);
    std::array<std::byte, sizeof(float)> stored{};
    for (size_t i = 0; i < cached.size(); ++i)
      cached[i] = store_number(type_ == CacheType::f16 ? kF16 : kF32, rows[i / rows.width][i % rows.width],
                               stored.data());
    for (size_t first = 0; type_ == CacheType::q8 && first < cached.size();) {
      const std::span run(&cached[first],
                          std::min<size_t>(32, shape_.head_width - first % shape_.head_width));
      const auto largest =
          static_cast<float>(std::abs(std::ranges::max(run, {}, [](double x) { return std::abs(x); })));
      const auto scale = static_cast<float>(store_number(kF16, largest / 127, stored.data()));
      for (double& x : run)
        x = scale *
            (std::floor(std::clamp(static_cast<float>(x) * (1 / scale), -127.0F, 127.0F) + 128.5F) - 128);
      first += run.size();
    }
    return cached;
  }

  [[nodiscard]] double bias_at(int distance, uint32_t head) const {
    if (shape_.bias == BiasKind::none) return 0;
    if (shape_.bias == BiasKind::slopes) return double{rule_.slopes[head]} * distance;
    return table_[rule_.buckets[std::clamp(distance, -kFarthest, kFarthest) + kFarthest] * query_heads_ +
                  head];
  }

  [[nodiscard]] std::vector<double> softmax(uint32_t token, uint32_t head, const double* keys) const {
    const float* const query = queries_[token] + size_t{head} * shape_.head_width;
    std::vector<double> weights(shape_.of_encoder ? shape_.tokens : token + 1);
    for (size_t seen = 0; seen < weights.size(); ++seen) {
      double dot = 0;
      for (size_t column = 0; column < shape_.head_width; ++column)
        dot += query[column] * keys[seen * keys_.width + column];
      weights[seen] = dot * scale_ + bias_at(static_cast<int>(seen) - static_cast<int>(token), head);
      if (shape_.cap > 0) weights[seen] = shape_.cap * std::tanh(weights[seen] / shape_.cap);
      if (shape_.window > 0 && seen + shape_.window <= token) weights[seen] = -HUGE_VAL;
    }
    const double highest = std::ranges::max(weights);
    double total = shape_.has_sinks ? std::exp(table_[head] - highest) : 0;
    for (double& weight : weights) total += weight = std::exp(weight - highest);
    for (double& weight : weights) weight /= total;
    return weights;
  }

  Random random_{2};
  Shape shape_;
  CacheType type_;
  uint32_t value_width_;
  uint32_t query_heads_;
  float scale_;
  TestRows queries_;
  TestRows keys_;
  TestRows values_;
  PositionBias rule_;
  std::vector<float> table_;
};

TEST(Attention, MatchesTheReference) {
  for (const CacheType type : kTypes) {
    for (const Shape& shape : kShapes) {
      Problem problem(shape, type);
      const std::vector<Expected> expected = problem.reference();
      for (const Kernels* kernels : usable_kernels()) {
        Device device(*kernels, 1);
        EXPECT_TRUE(is_close(problem.run(device, shape.tokens), expected))
            << kernels->name << ": " << problem.label();
      }
    }
  }
}

TEST(Attention, HasTheSameBitsForAnyChunksPagesAndThreads) {
  for (const Kernels* kernels : usable_kernels()) {
    Device one_thread(*kernels, 1);
    Device three_threads(*kernels, 3);
    for (const CacheType type : kTypes) {
      for (const Shape& shape : kShapes) {
        Problem problem(shape, type);
        const TestRows expected = problem.run(one_thread, shape.tokens);
        for (const uint32_t tokens : {1, 5, 127}) {
          EXPECT_TRUE(same_bits(problem.run(tokens == 1 ? one_thread : three_threads, tokens), expected))
              << kernels->name << ": " << problem.label() << ", " << tokens << " at once";
        }
      }
    }
  }
}

}  // namespace
}  // namespace snug::cpu
