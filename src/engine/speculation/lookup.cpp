#include "engine/speculation/lookup.h"

#include <algorithm>

namespace snug {

Match find_match(std::span<const TokenId> text, History& history, std::span<const TokenId> source) {
  constexpr size_t kMostTries = 512;
  Match best;
  // Returns whether a longer match is possible.
  const auto try_before = [&](std::span<const TokenId> earlier, size_t end) {
    const size_t most = std::min({end, text.size(), kLongestMatch});
    size_t length = 0;
    while (length < most && earlier[end - 1 - length] == text[text.size() - 1 - length]) ++length;
    if (length > best.length) best = {length, &earlier[end], earlier.data() + earlier.size()};
    return best.length < kLongestMatch;
  };
  size_t tries = 0;
  history.for_each_repeat(
      text, [&](size_t position) { return try_before(text, position + 1) && ++tries < kMostTries; });
  for (size_t end = source.size(); end > 1 && try_before(source, end - 1);) --end;
  return best;
}

}  // namespace snug
