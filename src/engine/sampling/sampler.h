#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backend/query.h"
#include "engine/sampling/token_rules.h"

namespace snug {

// For logits that are not finite.
[[noreturn]] void fail_for_scores();

// From random bits. The highest sum of this and a log-probability is a fair draw.
double gumbel_noise(uint64_t bits);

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
                const Steering& steering = {}, const JobRules* rules = nullptr);

  // Beams are steered by log-probabilities, not logits. Turns `logits` into the steered ones, of which
  // sampling keeps at least `least_kept`. Returns the unsteered ones, which are valid until the next call.
  std::span<const float> score_for_beams(std::span<float> logits, const Query& query, const JobRules& rules,
                                         size_t least_kept);

  // What choose() would take from a draft's logits, which may lack the last few. Empty if they are not
  // finite.
  std::optional<Guess> guess(std::span<float> logits, std::span<const TokenId> history,
                             const Sampling& sampling, const Steering& steering);

  // The token's log-probability. Also fills `top` with the likeliest tokens, best first.
  static float score(std::span<const float> logits, TokenId token, std::span<Choice> top);
  // Fills `top` with these tokens or, if there are none, with the likeliest.
  static void fill_top(std::span<const float> logits, std::span<const TokenId> tokens, std::span<Choice> top);

 private:
  // False if there is nothing to change. Otherwise the logits as they were are in `original_`.
  bool modify(std::span<float> logits, std::span<const TokenId> history, const Sampling& sampling,
              const Steering& steering, const JobRules* rules);
  Guess pick(std::span<const float> logits, size_t position, const Sampling& sampling);
  void penalise(std::span<float> logits, std::span<const TokenId> history, double repetition_penalty,
                const Steering& steering);

  std::vector<float> spare_;  // A float for each token.
  std::vector<float> original_;
};

}  // namespace snug
