#pragma once

#include <span>
#include <string>
#include <string_view>

#include "text/tokenizer.h"

namespace snug {

// Turns tokens into text as they arrive, in whole UTF-8 characters. Special tokens and ids beyond the
// vocabulary give nothing, and invalid bytes give U+FFFD. The tokenizer must outlive the stream.
class TextStream {
 public:
  // The pieces, joined, are what the new tokens add to the text of `context`, the prompt. Pass an empty
  // context to decode from the start.
  TextStream(const Tokenizer& tokenizer, std::span<const TokenId> context);

  // Both results are valid until the next call. A run of byte-fallback tokens comes out when it ends,
  // since one bad byte turns all of it into U+FFFD.
  std::string_view push(TokenId token);
  std::string_view finish();
  // From now on, special tokens have their text too.
  void show_special_tokens() { shows_special_ = true; }

 private:
  void decode(TokenId token);
  void add_byte_level(std::string_view bytes);
  void add_fallback_byte(char byte);
  void flush_held();
  void emit(std::string_view text);

  const Pipeline* pipeline_;
  std::string spelling_;
  std::string held_;  // Bytes whose meaning depends on those to come.
  std::string piece_;
  size_t checked_bytes_ = 0;  // The front of held_ that is known to be valid.
  size_t strips_left_;
  size_t replacements_in_context_ = 0;  // Already in the prompt's text, if it ends within a character.
  bool is_first_ = true;
  bool in_invalid_run_ = false;
  bool shows_special_ = false;
};

}  // namespace snug
