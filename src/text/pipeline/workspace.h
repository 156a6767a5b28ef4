#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "text/pipeline/scratch.h"
#include "text/unicode/regex.h"
#include "text/unicode/unicode.h"

namespace snug {

// A stretch of the text on its way to the model: valid UTF-8.
struct Piece {
  std::string_view text;
  bool starts_input = false;

  // `part` must lie within `text`.
  [[nodiscard]] Piece slice(std::string_view part) const {
    return {part, starts_input && part.data() == text.data()};
  }
};

// The buffers of one call to encode(), reused from piece to piece.
struct Workspace {
  explicit Workspace(Scratch& scratch)
      : unicode(scratch),
        normalized{ScratchText(&scratch), ScratchText(&scratch)},
        rewritten(&scratch),
        per_symbol(&scratch),
        scores(&scratch) {}

  RegexMatcher matcher;
  UnicodeNormalizer unicode;
  std::array<ScratchText, 2> normalized;    // Normalizer steps read one and write the other.
  std::pmr::vector<ScratchText> rewritten;  // One for each pre-tokenizer step.
  ScratchNumbers per_symbol;                // These two are the model's.
  std::pmr::vector<double> scores;
};

}  // namespace snug
