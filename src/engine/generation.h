#pragma once

#include <span>
#include <vector>

#include "engine/runner.h"
#include "engine/sampling/sampler.h"

namespace snug {

class Speculator;

// What a Generation needs to guess ahead.
struct Foresight {
  Speculator* speculator = nullptr;
  size_t most_new_tokens = 0;
  std::span<const TokenId> end_tokens;
  std::span<const TokenId> encoder_prompt;
};

// Continues one prompt, a token at a time. Borrows all its arguments, and only its constructor allocates.
class Generation {
 public:
  // Keeps the state of whatever `sequence` has in common with the start of `prompt`, which is not empty.
  Generation(Runner& runner, Sequence& sequence, Sampler& sampler, std::span<const TokenId> prompt,
             const Sampling& sampling, const Foresight& foresight = {});

  // The first call runs the prompt, in chunks. The context must have room for the token.
  Choice next();

 private:
  void run_unseen();
  void run_with_guesses();
  void choose(std::span<float> logits);

  Runner& runner_;
  Sequence& sequence_;
  Sampler& sampler_;
  const Sampling& sampling_;
  Foresight foresight_;
  std::vector<TokenId> tokens_;  // The sequence may have to see the known ones again.
  size_t prompt_size_;
  size_t known_;
  std::vector<Choice> choices_;  // Of the last pass,
  size_t given_ = 0;             // and how many of them next() has returned.
};

}  // namespace snug
