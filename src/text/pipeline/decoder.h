#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "text/loading/settings.h"

namespace snug {

// A tokenizer's decoder, reduced to the one order of steps that can be streamed: replacements within each
// token, then bytes, then stripping the start of the whole text.
class Decoder {
 public:
  enum class Bytes { none, byte_level, fallback };

  Decoder() = default;
  explicit Decoder(const Settings& description);

  // Sets `output` to what the token stands for. Byte-level tokens give raw bytes; <0x0A> is left as it is.
  void spell(std::string_view token, bool is_first, std::string& output) const;

  [[nodiscard]] Bytes bytes() const { return bytes_; }
  // Up to stripped_count() of this character are dropped from the start of the text.
  [[nodiscard]] const std::string& stripped() const { return stripped_; }
  [[nodiscard]] size_t stripped_count() const { return stripped_count_; }

 private:
  struct Replacement {
    std::string from;
    std::string to;  // Never longer than `from`.
    bool vanishes_in_first_token = false;
  };

  void add_replace(const Settings& step);
  void add_word_piece(const Settings& step);
  void add_strip(const Settings& step);

  bool joins_with_spaces_ = false;
  std::vector<Replacement> replacements_;
  Bytes bytes_ = Bytes::none;
  std::string stripped_;
  size_t stripped_count_ = 0;
};

}  // namespace snug
