#include "chat/grammar/token_index.h"

#include <algorithm>
#include <bitset>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/error.h"

namespace snug::grammar {
namespace {

// Real vocabularies need two or three bytes a token.
uint64_t most_ending_bytes(uint32_t token_count) { return 64 * kKiB + 8 * uint64_t{token_count}; }

}  // namespace

uint64_t TokenIndex::most_bytes(uint32_t token_count) {
  return (sizeof(Entry) + 1) * uint64_t{token_count} + sizeof(Block) * ceil_div(token_count, kBlockEntries) +
         most_ending_bytes(token_count);
}

TokenIndex::TokenIndex(uint32_t token_count, const Speller& spell) : plain_bytes(token_count, UINT8_MAX) {
  entries.reserve(token_count);
  std::vector<uint64_t> beginnings(token_count);  // They settle most comparisons.
  std::bitset<256> is_token;
  for (TokenId token = 0; token < token_count; ++token) {
    const std::string text = spell(token);
    if (text.empty() || text.size() > kMostSpellingBytes) continue;
    if (text.size() == 1) is_token.set(static_cast<uint8_t>(text[0]));
    for (size_t at = 0; at < sizeof(uint64_t); ++at)
      beginnings[token] = beginnings[token] << 8 | (at < text.size() ? static_cast<uint8_t>(text[at]) : 0);
    if (text.size() <= kMostPlainBytes && std::ranges::all_of(text, is_plain)) {
      plain_bytes[token] = text.size();
    } else {
      ++first_plain;
    }
    entries.push_back({token});
  }
  for (char character = ' '; character <= '~'; ++character) {
    if (!is_token[character]) refuse("this model has no token for '{}', so it cannot write JSON.", character);
  }
  const auto is_last = [&](const Entry& entry) { return plain_bytes[entry.token] <= kMostPlainBytes; };
  std::sort(entries.begin(), entries.end(), [&](const Entry& one, const Entry& other) {
    if (is_last(one) != is_last(other)) return is_last(other);
    if (beginnings[one.token] != beginnings[other.token])
      return beginnings[one.token] < beginnings[other.token];
    return spell(one.token) < spell(other.token);
  });
  beginnings = std::vector<uint64_t>();

  endings.reserve(most_ending_bytes(token_count));
  std::string last;
  for (Entry& entry : entries) {
    if (&entry == &entries[first_plain]) last.clear();
    std::string text = spell(entry.token);
    const auto own = std::ranges::mismatch(text, last).in1;
    entry.shared_bytes = own - text.begin();
    entry.own_bytes = text.end() - own;
    if (endings.size() + entry.own_bytes > endings.capacity())
      refuse("this model's tokens are too long for its output to be constrained.");
    endings.insert(endings.end(), own, text.end());
    last = std::move(text);
  }

  blocks.assign(ceil_div(entries.size(), kBlockEntries), {0, UINT16_MAX});
  for (size_t index = 0; index < entries.size(); ++index) {
    Block& block = blocks[index / kBlockEntries];
    block.ending_bytes += entries[index].own_bytes;
    block.shared_bytes = std::min(block.shared_bytes, entries[index].shared_bytes);
  }
}

}  // namespace snug::grammar
