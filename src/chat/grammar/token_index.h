#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/token.h"

namespace snug::grammar {

inline constexpr size_t kMostSpellingBytes = 255;
inline constexpr uint8_t kMostPlainBytes = 32;

// ASCII that a JSON string holds as it is. A *plain* token has nothing else, and at most kMostPlainBytes.
inline bool is_plain(uint8_t byte) { return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\'; }

// A vocabulary in the order of its bytes, so that tokens with one beginning are matched together.
struct TokenIndex {
  struct Entry {
    TokenId token;
    uint16_t shared_bytes;  // With the entry before.
    uint16_t own_bytes;     // Next in `endings`.
  };
  // A run of kBlockEntries entries, which can be skipped whole if they all share a byte that has failed.
  struct Block {
    uint32_t ending_bytes;
    uint16_t shared_bytes;  // The fewest.
  };
  static constexpr size_t kBlockEntries = 32;
  using Speller = std::function<std::string(TokenId)>;

  // A bound, while it is made and after.
  static uint64_t most_bytes(uint32_t token_count);

  // Leaves out tokens that spell nothing, or more than kMostSpellingBytes. Refuses a vocabulary that cannot
  // spell JSON.
  TokenIndex(uint32_t token_count, const Speller& spell);

  std::vector<Entry> entries;  // The plain ones come last, in an order of their own.
  std::vector<Block> blocks;
  size_t first_plain = 0;
  std::vector<uint8_t> plain_bytes;  // By token. More than kMostPlainBytes if it is not plain.
  std::vector<uint8_t> endings;
};

}  // namespace snug::grammar
