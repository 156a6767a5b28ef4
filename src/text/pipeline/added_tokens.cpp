#include "text/pipeline/added_tokens.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace snug {
namespace {

// One instance of std::sort serves all the indexes.
void sort_index(std::vector<uint32_t>& index, const std::function<bool(uint32_t, uint32_t)>& is_before) {
  std::sort(index.begin(), index.end(), is_before);
}

bool stands_alone(std::string_view before, std::string_view after) {
  return (before.empty() || !is_word_character(last_character(before))) &&
         (after.empty() || !is_word_character(after));
}

}  // namespace

AddedToken AddedToken::from(const Settings& entry, bool special_by_default) {
  entry.allow_only({"id", "content", "special", "normalized", "single_word", "lstrip", "rstrip", "__type"});
  const bool special = entry.flag("special", special_by_default);
  return {.content = entry.text("content"),
          .stated_id = entry.has("id") ? entry.count("id") : kNoToken,
          .special = special,
          .normalized = entry.flag("normalized", !special),
          .single_word = entry.flag("single_word", false),
          .strips_left = entry.flag("lstrip", false),
          .strips_right = entry.flag("rstrip", false)};
}

void AddedTokensSize::count(const AddedToken& token, const Normalizer& normalizer, Workspace& workspace) {
  ++contents.ids;
  contents.text_bytes += token.content.size();
  if (token.normalized && !normalizer.changes_nothing()) {
    pattern_bytes += normalizer.apply({token.content}, workspace).text.size();
  }
}

uint64_t AddedTokens::memory_bytes(const AddedTokensSize& size) {
  constexpr uint64_t kIndexes = 3;
  return Vocabulary::memory_bytes(size.contents) + size.pattern_bytes +
         size.contents.ids * (sizeof(Entry) + kIndexes * sizeof(uint32_t));
}

AddedTokens::AddedTokens(const AddedTokensSize& size, const std::string& place)
    : contents_(size.contents, place) {
  entries_.reserve(size.contents.ids);
  normalized_patterns_.reserve(size.pattern_bytes);
}

void AddedTokens::add(const AddedToken& token) {
  if (token.content.empty()) return;
  uint32_t place = contents_.find(token.content);
  if (place == kNoToken) {
    place = static_cast<uint32_t>(entries_.size());
    contents_.add(place, token.content);
    entries_.push_back({token});
  }
  AddedToken& kept = entries_[place].token;
  const uint32_t stated_id = std::min(kept.stated_id, token.stated_id);
  if (token.authority >= kept.authority) {
    const bool was_special = kept.special;
    kept = token;
    kept.special |= was_special;
  }
  kept.stated_id = stated_id;
  kept.content = contents_.text(place);
}

void AddedTokens::number_tokens(const Vocabulary& vocabulary) {
  by_id_.resize(entries_.size());
  std::iota(by_id_.begin(), by_id_.end(), 0);
  sort_index(by_id_, [&](uint32_t left, uint32_t right) {
    return std::pair(entries_[left].token.stated_id, left) <
           std::pair(entries_[right].token.stated_id, right);
  });
  auto next_id = static_cast<TokenId>(vocabulary.count());
  for (const uint32_t place : by_id_) {
    Entry& entry = entries_[place];
    entry.id = vocabulary.find(entry.token.content);
    if (entry.id == kNoToken) entry.id = next_id;
    next_id = std::max(next_id, entry.id + 1);
  }
  sort_index(by_id_, [&](uint32_t left, uint32_t right) { return entries_[left].id < entries_[right].id; });
}

void AddedTokens::finish(const Vocabulary& vocabulary, const Normalizer& normalizer, Workspace& workspace) {
  number_tokens(vocabulary);
  for (Index& index : by_pattern_) index.reserve(entries_.size());
  for (uint32_t place = 0; place < entries_.size(); ++place) {
    AddedToken& token = entries_[place].token;
    if (token.normalized && !normalizer.changes_nothing()) {
      const std::string_view pattern = normalizer.apply({token.content}, workspace).text;
      std::vector<char>& pool = normalized_patterns_;
      if (pattern.size() > pool.capacity() - pool.size()) {
        fail("{}: the added tokens changed while they were being read. Try again.", contents_.place());
      }
      pool.insert(pool.end(), pattern.begin(), pattern.end());
      token.content = {pool.data() + pool.size() - pattern.size(), pattern.size()};
    }
    if (token.content.empty()) continue;
    by_pattern_[token.normalized].push_back(place);
    may_start_[static_cast<uint8_t>(token.content[0])] = true;
  }
  for (Index& index : by_pattern_) {
    sort_index(index, [&](uint32_t left, uint32_t right) {
      const int order = entries_[left].token.content.compare(entries_[right].token.content);
      return order != 0 ? order < 0 : left < right;
    });
  }
}

// Narrows the sorted patterns a byte at a time. One that ends at the current depth sorts first.
const AddedTokens::Entry* AddedTokens::longest_match(const Index& by_pattern, std::string_view text) const {
  const Entry* longest = nullptr;
  auto first = by_pattern.begin();
  auto last = by_pattern.end();
  for (size_t depth = 0; depth < text.size() && first != last; ++depth) {
    const auto byte_of = [&](uint32_t place) {
      const std::string_view pattern = entries_[place].token.content;
      return depth < pattern.size() ? static_cast<uint8_t>(pattern[depth]) : -1;
    };
    const int byte = static_cast<uint8_t>(text[depth]);
    first = std::partition_point(first, last, [&](uint32_t place) { return byte_of(place) < byte; });
    last = std::partition_point(first, last, [&](uint32_t place) { return byte_of(place) == byte; });
    if (first != last && entries_[*first].token.content.size() == depth + 1) longest = &entries_[*first];
  }
  return longest;
}

void AddedTokens::for_each_part(Piece piece, bool normalized, const PartVisitor& visit) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const Entry* const entry = may_start_[static_cast<uint8_t>(text[at])]
                                   ? longest_match(by_pattern_[normalized], text.substr(at))
                                   : nullptr;
    if (entry == nullptr) {
      ++at;
      continue;
    }
    const AddedToken& token = entry->token;
    const size_t start = std::exchange(at, at + token.content.size());
    if (token.single_word && !stands_alone(text.substr(0, start), text.substr(at))) continue;
    std::string_view before = text.substr(done, start - std::min(start, done));
    if (token.strips_left) before = trim_end(before);
    if (!before.empty()) visit(piece.slice(before), kNoToken);
    visit({}, entry->id);
    // The search goes on from the token's own end, also where it swallows the white space after it.
    done = token.strips_right ? text.size() - trim_start(text.substr(std::max(at, done))).size() : at;
  }
  if (done < text.size()) visit(piece.slice(text.substr(done)), kNoToken);
}

TokenId AddedTokens::find(std::string_view content) const {
  const uint32_t place = contents_.find(content);
  return place == kNoToken ? kNoToken : entries_[place].id;
}

std::optional<AddedTokens::Decoded> AddedTokens::decode(TokenId id) const {
  const auto place = std::partition_point(by_id_.begin(), by_id_.end(),
                                          [&](uint32_t other) { return entries_[other].id < id; });
  if (place == by_id_.end() || entries_[*place].id != id) return std::nullopt;
  return Decoded{entries_[*place].token.content, entries_[*place].token.special};
}

size_t AddedTokens::id_limit() const { return by_id_.empty() ? 0 : size_t{entries_[by_id_.back()].id} + 1; }

}  // namespace snug
