#include "engine/speculation/lookup.h"

#include <algorithm>

namespace snug {

Match find_match(std::span<const TokenId> text, std::span<const TokenId> source) {
  Match best;
  for (const std::span<const TokenId> earlier : {text, source}) {
    for (size_t end = earlier.size(); end-- > 1 && best.length < kLongestMatch;) {
      const size_t most = std::min({end, text.size(), kLongestMatch});
      size_t length = 0;
      while (length < most && earlier[end - 1 - length] == text[text.size() - 1 - length]) ++length;
      if (length > best.length) best = {length, &earlier[end], earlier.data() + earlier.size()};
    }
  }
  return best;
}

}  // namespace snug
