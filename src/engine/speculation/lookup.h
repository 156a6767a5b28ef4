#pragma once

#include <span>

#include "base/token.h"

namespace snug {

inline constexpr size_t kLongestMatch = 12;

// An earlier place where the text ran as it does at its end.
struct Match {
  size_t length = 0;              // At most kLongestMatch. 0 if the last token is new.
  const TokenId* next = nullptr;  // What came next there,
  const TokenId* end = nullptr;   // up to the end of that text.
};

// The longest match for the end of `text`, in it or else in `source`; of several, the latest.
Match find_match(std::span<const TokenId> text, std::span<const TokenId> source);

}  // namespace snug
