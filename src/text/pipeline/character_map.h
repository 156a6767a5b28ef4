#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "text/pipeline/scratch.h"

namespace snug {

// SentencePiece's precompiled normaliser: a double-array trie that leads to replacement strings.
class CharacterMap {
 public:
  // Both refuse a damaged map, naming `place`. An empty one changes nothing.
  CharacterMap(std::string bytes, std::string_view place);
  static CharacterMap from_base64(std::string_view text, std::string_view place);

  void append_mapped(std::string_view text, ScratchText& output) const;
  [[nodiscard]] uint64_t memory_bytes() const { return bytes_.capacity(); }

 private:
  [[nodiscard]] uint32_t unit(size_t index) const;
  // The replacement of the shortest key that `text` starts with.
  [[nodiscard]] std::optional<std::string_view> find(std::string_view text) const;

  std::string bytes_;  // The trie's size, its units, and the replacements, each ended by NUL.
  size_t trie_bytes_ = 0;
};

}  // namespace snug
