#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "text/pipeline/scratch.h"

// All text here must be valid UTF-8.
namespace snug {

// The length of the character that begins with this byte.
constexpr size_t character_bytes(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  return byte < 0x80 ? 1 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
}
// `text` must not be empty.
std::string_view last_character(std::string_view text);
size_t count_characters(std::string_view text);
// The length of the first grapheme cluster.
size_t grapheme_bytes(std::string_view text);

// These two go by Unicode's White_Space property.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);
bool is_word_character(std::string_view character);

void append_lowercase(std::string_view text, ScratchText& output);

struct NormalForm {
  bool compatible = false;  // NFKC or NFKD.
  bool composed = false;    // NFC or NFKC.
};

// Normalises as Unicode 9 does, which is what the tokenizers library knows.
class UnicodeNormalizer {
 public:
  explicit UnicodeNormalizer(Scratch& scratch) : cluster_(&scratch), unsorted_(&scratch) {}
  void append(std::string_view text, NormalForm form, ScratchText& output);

 private:
  void flush(NormalForm form, ScratchText& output);
  void sort_marks(std::span<int32_t> marks);

  std::pmr::vector<int32_t> cluster_;  // A character and all that may combine with it, decomposed.
  std::pmr::vector<int32_t> unsorted_;
};

}  // namespace snug
