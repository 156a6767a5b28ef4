#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "engine/state/history.h"

namespace snug {

// The logit of a token that is ruled out. A grammar's mask is lower still, so a grammar can always be met.
inline constexpr float kBannedLogit = std::numeric_limits<float>::lowest();

// Runs of tokens. A run's bias goes to its last token whenever the text ends with the others.
class Phrases {
 public:
  void add(std::span<const TokenId> tokens, float bias = kBannedLogit);
  [[nodiscard]] bool empty() const { return phrases_.empty(); }
  [[nodiscard]] std::span<const TokenId> all_tokens() const { return tokens_; }
  [[nodiscard]] uint64_t bytes() const;
  // A phrase that is just one of the `spared` tokens does nothing.
  void apply(std::span<float> logits, std::span<const TokenId> text,
             std::span<const TokenId> spared = {}) const;

 private:
  struct Phrase {
    uint32_t length;
    float bias;
  };

  std::vector<TokenId> tokens_;
  std::vector<Phrase> phrases_;
};

// The rarer ways to steer an answer, under transformers' names. They are applied on the processor, so a GPU
// hands over each row of logits. All their tokens are in the vocabulary.
struct TokenRules {
  Phrases sequence_bias;
  Phrases bad_words;
  std::vector<TokenId> suppress_tokens;
  std::vector<TokenId> begin_suppress_tokens;
  std::vector<TokenId> forced_bos_tokens;
  std::vector<TokenId> forced_eos_tokens;
  uint32_t no_repeat_ngram_size = 0;
  uint32_t encoder_no_repeat_ngram_size = 0;
  double encoder_repetition_penalty = 1;
  // From so many tokens on, each makes the end likelier by this factor.
  uint32_t decay_start = 0;
  double decay_factor = 1;
  bool renormalize_logits = false;  // Only beams are affected.

  // Only for sampling.
  double top_h = 0;  // 0 is off.
  double typical_p = 1;
  double epsilon_cutoff = 0;
  double eta_cutoff = 0;

  std::vector<TokenId> allowed_tokens;  // vLLM's. Empty for all.
  // llama.cpp's repetition penalty, which counts only the last so many tokens.
  double repeat_penalty = 1;
  uint32_t repeat_last_n = 0;

  [[nodiscard]] bool truncates() const {
    return top_h > 0 || typical_p < 1 || epsilon_cutoff > 0 || eta_cutoff > 0;
  }
  [[nodiscard]] bool changes_logits() const;
  // Of its lists.
  [[nodiscard]] uint64_t bytes() const;
};

// One job's rules, and what they need to know of it. It borrows them all.
struct JobRules {
  const TokenRules& rules;
  History& history;
  std::span<const TokenId> prompt;
  std::span<const TokenId> end_tokens;
  size_t answer_start;
  size_t longest_text;

  // `text` is every token before the one being chosen. `spare` has a float for each token of the vocabulary.
  void apply_before_penalties(std::span<float> logits, std::span<const TokenId> text,
                              std::span<float> spare) const;
  void apply_after_penalties(std::span<float> logits, std::span<const TokenId> text,
                             std::span<float> spare) const;
};

// What a repetition penalty makes of a logit.
float penalised(float logit, double penalty);

}  // namespace snug
