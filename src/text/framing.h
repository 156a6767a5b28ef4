#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "text/pipeline/post_processor.h"

// Puts special tokens around a text or a pair, and cuts them to a length, as the tokenizers library does.
namespace snug {

struct FramedText {
  std::vector<TokenId> tokens;
  uint32_t second_text_start = UINT32_MAX;  // The first token of type 1.
  size_t uncut_tokens = 0;
};

struct Cut {
  size_t most_tokens = SIZE_MAX;  // The special ones are kept even if they are more.
  bool keeps_end = false;
};

FramedText frame_text(const Surround& surround, std::span<const TokenId> text, Cut cut);
// The longer of the two is cut first.
FramedText frame_pair(const PairSurround& surround, std::span<const TokenId> first,
                      std::span<const TokenId> second, Cut cut);

}  // namespace snug
