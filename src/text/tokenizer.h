#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace snug {

struct Pipeline;
struct Surround;

// Upper bounds on how much the process's resident memory grows.
struct TokenizerMemory {
  uint64_t loading_peak_bytes = 0;  // At the worst moment of load(); includes resident_bytes.
  uint64_t resident_bytes = 0;      // What stays afterwards.
};

// Turns text into token ids; TextStream turns them back. Any thread may call the const methods.
// A `folder` may also be a GGUF file, which holds its own tokenizer.
class Tokenizer {
 public:
  static bool exists(const std::string& folder);
  // Reads the files in a small fixed buffer. The same files always give the same bounds.
  static TokenizerMemory measure(const std::string& folder);
  static Tokenizer load(const std::string& folder);
  // An upper bound on the memory that encode() holds for a text of this size, result included.
  static uint64_t encoding_peak_bytes(uint64_t text_bytes);

  Tokenizer(Tokenizer&& other) noexcept;
  Tokenizer& operator=(Tokenizer&& other) noexcept;
  ~Tokenizer();

  // Refuses text that is not UTF-8. Special tokens spelt out in the text are recognised either way.
  [[nodiscard]] std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) const;
  // The highest id, plus one.
  [[nodiscard]] size_t size() const;
  // The most bytes that one token can add to decoded text.
  [[nodiscard]] size_t longest_token_bytes() const;
  [[nodiscard]] std::optional<TokenId> eos_token() const;
  // The special tokens that encode() puts before a text.
  [[nodiscard]] const std::vector<TokenId>& start_tokens() const;
  [[nodiscard]] const Surround& surround() const;
  [[nodiscard]] bool is_special(TokenId token) const;
  // What it stands for in the middle of a text, special or not. It may be part of a character.
  [[nodiscard]] std::string bytes_of(TokenId token) const;
  // As the vocabulary lists it, such as "▁the".
  [[nodiscard]] std::string name_of(TokenId token) const;

 private:
  friend class TextStream;
  explicit Tokenizer(std::unique_ptr<const Pipeline> pipeline);

  std::unique_ptr<const Pipeline> pipeline_;
};

}  // namespace snug
