#include "text/words/vocabulary.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/string_util.h"
#include "base/utf8.h"
#include "text/loading/settings.h"

namespace snug {
namespace {

constexpr uint64_t kLengthBytes = 2;

uint64_t pool_bytes(VocabularySize size) { return size.text_bytes + kLengthBytes * size.ids; }
uint64_t slot_count(VocabularySize size) { return size.ids + size.ids / 2 + 1; }

}  // namespace

TableHash::TableHash()
    : state_(static_cast<uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count())) {
  add(0);
}

uint64_t Vocabulary::memory_bytes(VocabularySize size) {
  return pool_bytes(size) + sizeof(uint32_t) * size.ids + sizeof(TokenId) * slot_count(size);
}

Vocabulary::Vocabulary(VocabularySize size, std::string place)
    : place_(std::move(place)), starts_(size.ids, kNoToken), slots_(slot_count(size), kNoToken) {
  pool_.reserve(pool_bytes(size));
}

void Vocabulary::add(TokenId id, std::string_view text) {
  if (text.size() > kMostTokenBytes) {
    refuse_unsupported(place_, fmt::format("a token of more than {} bytes", kMostTokenBytes));
  }
  if (find_invalid_utf8(text) != std::string_view::npos) {
    refuse_damaged(place_, fmt::format("token {} is not UTF-8", id));
  }
  if (contains(id)) refuse_damaged(place_, fmt::format("'{}' repeats the id {}", printable(text), id));
  if (id >= size() || kLengthBytes + text.size() > pool_.capacity() - pool_.size()) {
    fail("{}: the file changed while it was being read. Try again.", place_);
  }
  starts_[id] = static_cast<uint32_t>(pool_.size());
  pool_.push_back(static_cast<char>(text.size() & 0xff));
  pool_.push_back(static_cast<char>(text.size() >> 8));
  pool_.insert(pool_.end(), text.begin(), text.end());
  slots_[slot_of(text, {})] = id;
  ++count_;
  longest_bytes_ = std::max(longest_bytes_, text.size());
}

std::string_view Vocabulary::text(TokenId id) const {
  const char* const entry = &pool_[starts_[id]];
  return {entry + kLengthBytes, static_cast<uint8_t>(entry[0]) | size_t{static_cast<uint8_t>(entry[1])} << 8};
}

size_t Vocabulary::slot_of(std::string_view front, std::string_view back) const {
  TableHash hash = empty_hash_;
  hash.add(front);
  hash.add(back);
  return probe(hash, front, back);
}

size_t Vocabulary::probe(TableHash hash, std::string_view front, std::string_view back) const {
  size_t slot = hash.slot(slots_.size());
  while (slots_[slot] != kNoToken) {
    const std::string_view held = text(slots_[slot]);
    if (held.size() == front.size() + back.size() && held.starts_with(front) && held.ends_with(back)) break;
    if (++slot == slots_.size()) slot = 0;
  }
  return slot;
}

}  // namespace snug
