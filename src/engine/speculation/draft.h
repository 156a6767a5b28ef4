#pragma once

#include <span>

#include "backend/query.h"
#include "engine/state/history.h"
#include "engine/state/sequence.h"

namespace snug {

// The guesses for a sequence that is about to make a token. It has seen all its known tokens but the last,
// and has room for that one.
struct Draft {
  Sequence* sequence = nullptr;
  History* history = nullptr;
  std::span<TokenId> tokens;  // The known ones, then room for the rest of the answer, where guesses go.
  size_t known = 0;
  const Sampling* sampling = nullptr;
  Steering steering;
  std::span<const TokenId> end_tokens;
  std::span<const TokenId> encoder_prompt;

  size_t guesses = 0;  // That the pass is to check.
  size_t made = 0;     // The tokens that it gave, which have replaced the guesses.
};

}  // namespace snug
