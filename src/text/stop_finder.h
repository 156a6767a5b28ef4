#pragma once

#include <span>
#include <string>
#include <vector>

#include "text/tokenizer.h"

namespace snug {

// Looks for stop strings as transformers does: in the tokens' own spellings, special tokens' too. It keeps
// nothing between calls. Borrows the tokenizer.
class StopFinder {
 public:
  StopFinder(const Tokenizer& tokenizer, std::vector<std::string> stops);

  // Whether one ends within the last token.
  [[nodiscard]] bool ends_in_last(std::span<const TokenId> tokens) const;

 private:
  const Tokenizer& tokenizer_;
  std::vector<std::string> stops_;
  size_t longest_bytes_ = 0;
};

}  // namespace snug
