#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"

namespace snug {

// Applied in transformers' order: penalty, temperature, top-k, top-p, min-p.
struct Sampling {
  double temperature = 0;  // 0 is greedy.
  uint32_t top_k = 0;      // 0 is off.
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;
  uint64_t seed = 0;
};

// Taken from the logit of each token that the answer holds: once, and for each time.
struct Penalties {
  double presence = 0;
  double frequency = 0;
  bool frequency_is_share = false;  // Of the answer's length, as TGI has it.
};

struct TokenBias {
  TokenId token;
  float bias;
};

// Applied after the repetition penalty, and before the rest.
struct Steering {
  size_t answer_start = 0;  // In the history.
  Penalties penalties;
  std::span<const TokenBias> biases;
  std::span<const TokenId> banned;
  std::span<const uint64_t> allowed;  // A bit for each token, at least one of them set. Empty for all.
};

struct Choice {
  TokenId token;
  float logprob;  // Under the unmodified distribution.
};

struct Guess {
  TokenId token;
  double lead;  // What its logit could lose before another token were chosen.
};

// Samples by Gumbel-max, with noise keyed on the seed, the position and the token. It keeps nothing between
// calls, so a choice is the same whatever was batched with it or drafted before it.
class Sampler {
 public:
  explicit Sampler(uint32_t vocabulary_size);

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
