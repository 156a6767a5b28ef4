#pragma once

#include <span>

#include "engine/state/history.h"

namespace snug {

inline constexpr size_t kLongestMatch = 12;

// An earlier place where the text ran as it does at its end.
struct Match {
  size_t length = 0;              // At most kLongestMatch. 0 if the last token is new.
  const TokenId* next = nullptr;  // What came next there,
  const TokenId* end = nullptr;   // up to the end of that text.
};

// The longest match for the end of `text`, in it or else in `source`; of several, the latest. `history` is
// the text's. Of a very common last token, only the latest places are tried.
Match find_match(std::span<const TokenId> text, History& history, std::span<const TokenId> source);

}  // namespace snug
