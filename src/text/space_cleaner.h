#pragma once

#include <string>
#include <string_view>

namespace snug {

// transformers' clean_up_tokenization_spaces, for text that comes in pieces: drops the space before
// punctuation and English contractions.
class SpaceCleaner {
 public:
  // What became certain.
  std::string push(std::string_view text, bool is_last);

 private:
  std::string held_;
};

}  // namespace snug
