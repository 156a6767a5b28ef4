#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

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

inline constexpr size_t kMostBiases = 1024;

struct TokenBias {
  TokenId token;
  float bias;
};

// A token that a history holds.
struct TokenCount {
  TokenId token;
  uint32_t in_answer;
};

// Applied after the repetition penalty, and before the rest.
struct Steering {
  size_t answer_start = 0;  // In the history.
  Penalties penalties;
  std::span<const TokenBias> biases;
  std::span<const TokenId> banned;
  std::span<const uint64_t> allowed;  // A bit for each token, at least one of them set. Empty for all.
  // The different tokens among the history's first `counted_tokens`, so that a long one is not read each
  // time.
  std::span<const TokenCount> counts;
  size_t counted_tokens = 0;
};

inline bool penalises(const Sampling& sampling, const Penalties& penalties) {
  return sampling.repetition_penalty != 1 || penalties.presence != 0 || penalties.frequency != 0;
}

struct Choice {
  TokenId token;
  float logprob;  // Under the unmodified distribution.
};

// What one row of a pass asks for. It borrows all that it points to.
struct Query {
  enum class Kind {
    later,   // Not known when the pass starts.
    values,  // The last stage's row as it is: the logits or, if that stage is no head, the hidden state.
    score,   // The log-probability of `token`.
    choice,  // The next token, and its log-probability.
    guess,   // The token that a choice would take from a draft's logits, and its lead.
  };

  Kind kind = Kind::later;
  std::span<const TokenId> history;  // Every token up to the row's own.
  Sampling sampling;
  Steering steering;
  TokenId token = 0;
  std::span<Choice> top;              // Gets the likeliest tokens, best first.
  uint32_t token_limit = UINT32_MAX;  // A guess lies below it.
};

struct Result {
  bool is_finite = true;  // Otherwise the rest means nothing.
  Choice choice{};
  double lead = 0;          // What a guess's logit could lose before another token were chosen.
  std::span<float> values;  // Valid until the next result or pass.
};

}  // namespace snug
