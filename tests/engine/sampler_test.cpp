#include "engine/sampling/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>

#include "support/support.h"

namespace snug {
namespace {

constexpr size_t kVocabulary = 8;
using Row = std::array<float, kVocabulary>;
using Shares = std::array<double, kVocabulary>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr Shares kShares = {0.05, 0.3, 0.02, 0.2, 0.08, 0.1, 0.24, 0.01};
constexpr uint64_t kDraws = 10000;

Row logits_of(const Shares& shares, double shift = 0) {
  Row logits{};
  for (size_t token = 0; token < kVocabulary; ++token)
    logits[token] = static_cast<float>(std::log(shares[token]) + shift);
  return logits;
}

Choice choose(Row logits, const Sampling& sampling, std::span<const TokenId> history = {}) {
  static Sampler sampler(kVocabulary);
  return sampler.choose(logits, history, sampling);
}

// Pearson's test against `weights`, which need not add up to 1. Tokens of no weight must never be drawn.
template <typename Draw>
testing::AssertionResult is_distributed_as(const Shares& weights, const Draw& draw) {
  // Exceeded once in ten thousand times with seven degrees of freedom, and more rarely with fewer.
  constexpr double kLimit = 29.9;
  Shares counts{};
  for (uint64_t index = 0; index < kDraws; ++index) ++counts[draw(index)];
  double total = 0;
  for (const double weight : weights) total += weight;
  double chi_square = 0;
  for (size_t token = 0; token < kVocabulary; ++token) {
    const double expected = kDraws * weights[token] / total;
    if (counts[token] != expected) chi_square += std::pow(counts[token] - expected, 2) / expected;
  }
  if (chi_square < kLimit) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "chi-square is " << chi_square << " for "
                                     << testing::PrintToString(counts);
}

testing::AssertionResult draws(const Shares& weights, Sampling sampling,
                               std::span<const TokenId> history = {}) {
  const Row logits = logits_of(kShares, 2);
  return is_distributed_as(weights, [&](uint64_t seed) {
    sampling.seed = seed;
    return choose(logits, sampling, history).token;
  });
}

Shares raised(Shares shares, double power) {
  for (double& share : shares) share = std::pow(share, power);
  return shares;
}

TEST(Sampler, FollowsSoftmaxAcrossSeeds) {
  for (const double temperature : {0.5, 1.0, 3.0}) {
    EXPECT_TRUE(draws(raised(kShares, 1 / temperature), {.temperature = temperature})) << temperature;
  }
  EXPECT_FALSE(draws(kShares, {.temperature = 1.2}));
}

TEST(Sampler, FollowsSoftmaxAcrossPositions) {
  const std::vector<TokenId> history(kDraws);
  EXPECT_TRUE(is_distributed_as(kShares, [&](uint64_t position) {
    return choose(logits_of(kShares), {.temperature = 1, .seed = 5}, std::span(history).first(position))
        .token;
  }));
}

TEST(Sampler, KeepsOnlyWhatTheFiltersLetThrough) {
  constexpr Shares kBestTwo = {0, 0.3, 0, 0, 0, 0, 0.24, 0};
  constexpr Shares kBestThree = {0, 0.3, 0, 0.2, 0, 0, 0.24, 0};
  EXPECT_TRUE(draws(kBestThree, {.temperature = 1, .top_k = 3}));
  EXPECT_TRUE(draws(kShares, {.temperature = 1, .top_k = 100}));
  EXPECT_TRUE(draws(kBestTwo, {.temperature = 1, .top_p = 0.53}));
  EXPECT_TRUE(draws(kBestThree, {.temperature = 1, .top_p = 0.55}));
  EXPECT_TRUE(draws(kBestThree, {.temperature = 1, .min_p = 0.6}));
  // Top-p counts only what top-k left, and both it and min-p come after the temperature.
  EXPECT_TRUE(draws(kBestTwo, {.temperature = 1, .top_k = 3, .top_p = 0.7}));
  EXPECT_TRUE(draws(raised(kBestTwo, 2), {.temperature = 0.5, .top_p = 0.7}));
  EXPECT_TRUE(draws(raised(kBestTwo, 2), {.temperature = 0.5, .min_p = 0.6}));
}

TEST(Sampler, PenalisesEachTokenSeenOnceHoweverOften) {
  const Row logits = logits_of(kShares, 2);
  ASSERT_TRUE(logits[0] < 0 && logits[1] > 0);
  Shares weights{};
  for (size_t token = 0; token < kVocabulary; ++token) weights[token] = std::exp(logits[token]);
  weights[0] = std::exp(logits[0] * 2);
  weights[1] = std::exp(logits[1] / 2);
  EXPECT_TRUE(draws(weights, {.temperature = 1, .repetition_penalty = 2}, std::vector<TokenId>{1, 0, 1, 1}));
}

TEST(Sampler, KeysItsNoiseOnSeedPositionAndTokenAlone) {
  const std::vector<TokenId> history = {1, 2, 3};
  const std::vector<TokenId> other_history = {7, 7, 0};
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const Sampling sampling{.temperature = 1, .seed = seed};
    Row logits = logits_of(kShares);
    const TokenId winner = choose(logits, sampling, history).token;
    ASSERT_EQ(choose(logits, sampling, other_history).token, winner);
    // Under a cumulative draw, taking away a loser would move the others' intervals.
    logits[(winner + 1 + seed % 7) % kVocabulary] = -kInfinity;
    ASSERT_EQ(choose(logits, sampling, history).token, winner);
  }
}

TEST(Sampler, IsGreedyAtTheLimitOfEachSetting) {
  const Sampling limits[] = {{},
                             {.temperature = 1e-320},
                             {.temperature = 1e300, .top_k = 1},
                             {.temperature = 1, .top_p = 1e-300},
                             {.temperature = 1, .min_p = 1}};
  for (Sampling sampling : limits) {
    for (; sampling.seed < 50; ++sampling.seed) ASSERT_EQ(choose(logits_of(kShares), sampling).token, 1U);
  }
  EXPECT_EQ(choose({0, 1, 4, 2, 4, 0, 0, 4}, {}).token, 2U);
}

TEST(Sampler, ReportsTheUnmodifiedLogProbability) {
  const std::vector<TokenId> history = {1, 6};
  for (uint64_t seed = 0; seed < 50; ++seed) {
    const Choice choice = choose(logits_of(kShares, 500), {2, 5, 0.9, 0.01, 1.001, seed}, history);
    ASSERT_NEAR(choice.logprob, std::log(kShares[choice.token]), 1e-4);
  }
}

TEST(Sampler, ScoresAVocabularyOfAnySizeAsExactArithmeticDoes) {
  std::mt19937 random(1);
  std::normal_distribution<float> spread(0, 6);
  for (const size_t size : {1, 15, 16, 17, 1000, 128'256}) {
    std::vector<float> logits(size);
    for (float& logit : logits) logit = spread(random);
    double total = 0;
    for (const float logit : logits) total += std::exp(double{logit});
    EXPECT_NEAR(Sampler::score(logits, 0, {}), logits[0] - std::log(total), 4e-6) << size;
    Sampler sampler(size);
    std::vector<float> falling = logits;
    std::ranges::sort(falling, std::greater());
    const Guess greedy = *sampler.guess(logits, {}, {}, {});
    EXPECT_EQ(logits[greedy.token], falling[0]);
    EXPECT_TRUE(size == 1 || greedy.lead == double{falling[0]} - falling[1]) << size;
    for (const size_t place : {size_t{0}, size / 2, size - 1}) {
      std::vector<float> damaged = logits;
      damaged[place] = std::numeric_limits<float>::quiet_NaN();
      EXPECT_THROW(Sampler::score(damaged, 0, {}), Error) << size << " " << place;
    }
  }
}

TEST(Sampler, KeepsALongThinTailThatTheNucleusNeeds) {
  // One token has half of the weight, and 1,000 share the rest, in falling order.
  std::vector<float> logits(1001);
  for (size_t token = 1; token < logits.size(); ++token)
    logits[token] = std::log(1e-3F) - 1e-5F * static_cast<float>(token);
  Sampler sampler(logits.size());
  TokenId last = 0;
  for (uint64_t seed = 0; seed < 2000; ++seed)
    last = std::max(last, sampler.choose(logits, {}, {.temperature = 1, .top_p = 0.75, .seed = seed}).token);
  EXPECT_NEAR(last, 495, 10);
}

TEST(Sampler, FailsOnScoresThatAreNotFinite) {
  Row impossible{};
  impossible.fill(-kInfinity);
  for (const Row& logits : {Row{1, NAN}, Row{1, kInfinity}, impossible}) {
    EXPECT_TRUE(fails_with(ErrorKind::failed, {"not finite"}, [&] { choose(logits, {}); }));
  }
}

TEST(Sampler, SteersByTheAnswerAloneAndReportsUnmodifiedLogProbabilities) {
  Sampler sampler(4);
  const std::vector<float> logits = {3, 2, 1, 0};
  const std::vector<TokenId> history = {1, 1, 1, 0, 0, 3};
  const auto steered = [&](const Steering& steering) {
    std::vector<float> copy = logits;
    return sampler.choose(copy, history, {}, steering);
  };
  EXPECT_EQ(steered({3, {.presence = 0.9}}).token, 0U);
  EXPECT_EQ(steered({3, {.presence = 1.1}}).token, 1U);
  EXPECT_EQ(steered({3, {.frequency = 0.6}}).token, 1U);
  EXPECT_EQ(steered({3, {.frequency = 1.4, .frequency_is_share = true}}).token, 0U);
  EXPECT_EQ(steered({.banned = std::vector<TokenId>{0, 1, 9}}).token, 2U);

  std::array<Choice, 2> top{};
  const float logprob = Sampler::score(logits, 3, top);
  EXPECT_EQ(steered({.biases = std::vector<TokenBias>{{3, 5}}}).logprob, logprob);
  EXPECT_EQ(top[1].token, 1U);
  EXPECT_FLOAT_EQ(top[1].logprob, logprob + 2);
}

TEST(Sampler, AppliesItsLimitsToTheAllowedTokensAlone) {
  Sampler sampler(kVocabulary);
  const uint64_t allowed[] = {0b00111101};
  const auto drawn_with = [&](Sampling sampling) {
    return [&, sampling](uint64_t seed) {
      Row logits = logits_of(kShares);
      Sampling seeded = sampling;
      seeded.seed = seed;
      const Choice choice = sampler.choose(logits, {}, seeded, {.allowed = allowed});
      EXPECT_NEAR(choice.logprob, std::log(kShares[choice.token]), 1e-5);
      return choice.token;
    };
  };
  const Shares all = {0.05, 0, 0.02, 0.2, 0.08, 0.1};
  EXPECT_EQ(drawn_with({})(0), 3);
  EXPECT_TRUE(is_distributed_as(all, drawn_with({.temperature = 1})));
  EXPECT_TRUE(is_distributed_as(all, drawn_with({.temperature = 1, .top_k = 7})));
  EXPECT_TRUE(is_distributed_as({0, 0, 0, 0.2, 0, 0.1}, drawn_with({.temperature = 1, .top_k = 2})));
  EXPECT_TRUE(is_distributed_as({0, 0, 0, 0.2, 0.08, 0.1}, drawn_with({.temperature = 1, .top_p = 0.8})));
}

}  // namespace
}  // namespace snug
