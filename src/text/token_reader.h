#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/gzip_stream.h"
#include "base/saved_text.h"
#include "text/tokenizer.h"

namespace snug {

// Tokenizes a text file or pipe of any length, a piece at a time. It is read as SavedText, and CRLF counts
// as LF. No special tokens are added.
class TokenReader {
 public:
  // An upper bound on the memory that one holds.
  static uint64_t peak_bytes();

  explicit TokenReader(std::string path);

  // The next tokens: those that the whole text would give at once. Empty at the end.
  std::vector<TokenId> next(const Tokenizer& tokenizer);

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  void read_more();
  [[nodiscard]] size_t find_cut(const Tokenizer& tokenizer) const;
  [[nodiscard]] size_t character_start(size_t at) const;

  std::string path_;
  GzipStream saved_;
  SavedText stream_;
  bool has_ended_ = false;
  std::string unfinished_;  // The start of a character.
  // It starts with the end of the last piece, so that the next is not taken for the start of a text.
  std::string text_;
  size_t lead_tokens_ = 0;
};

}  // namespace snug
