#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backend/query.h"

namespace snug {

// For logits that are not finite.
[[noreturn]] void fail_for_scores();

struct Guess {
  TokenId token;
  double lead;  // What its logit could lose before another token were chosen.
};

// Samples by Gumbel-max, with noise keyed on the seed, the position and the token. It keeps nothing between
// calls, so a choice is the same whatever was batched with it or drafted before it.
class Sampler {
 public:
  explicit Sampler(uint32_t vocabulary_size);

  // Changes `logits`, unless it is asked for them.
  Result answer(std::span<float> logits, const Query& query);

  // `history` is every token before this one. Changes `logits`. Allocates only to throw, if they are not
  // finite.
  Choice choose(std::span<float> logits, std::span<const TokenId> history, const Sampling& sampling,
                const Steering& steering = {});

  // What choose() would take from a draft's logits, which may lack the last few. Empty if they are not
  // finite.
  std::optional<Guess> guess(std::span<float> logits, std::span<const TokenId> history,
                             const Sampling& sampling, const Steering& steering);

  // The token's log-probability. Also fills `top` with the likeliest tokens, best first.
  static float score(std::span<const float> logits, TokenId token, std::span<Choice> top);

 private:
  // False if there is nothing to change. Otherwise the logits as they were are in `original_`.
  bool modify(std::span<float> logits, std::span<const TokenId> history, const Sampling& sampling,
              const Steering& steering);
  Guess pick(std::span<const float> logits, size_t position, const Sampling& sampling);
  void steer(std::span<float> logits, std::span<const TokenId> history, const Steering& steering);
  // The lowest logit that top-k, top-p and min-p let through.
  float find_cutoff(std::span<const float> logits, float highest, const Sampling& sampling);

  std::vector<float> spare_;  // A float for each token.
  std::vector<float> original_;
};

}  // namespace snug
