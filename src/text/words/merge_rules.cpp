#include "text/words/merge_rules.h"

#include <bit>
#include <cmath>

#include "base/error.h"

namespace snug {
namespace {

constexpr int kPairBits = 2 * kTokenIdBits;
constexpr uint64_t kPairMask = (uint64_t{1} << kPairBits) - 1;
constexpr uint64_t kFreeSlot = ~uint64_t{0};

uint64_t slot_count(uint64_t merges) { return merges + merges / 2 + 1; }
uint64_t pair_of(TokenId left, TokenId right) { return uint64_t{left} << kTokenIdBits | right; }

}  // namespace

uint64_t ListedMerges::memory_bytes(uint64_t merges) {
  return sizeof(uint64_t) * slot_count(merges) + sizeof(TokenId) * merges;
}

ListedMerges::ListedMerges(const Vocabulary& vocabulary, uint64_t merges)
    : vocabulary_(vocabulary), slots_(slot_count(merges), kFreeSlot) {
  results_.reserve(merges);
}

bool ListedMerges::add(std::string_view left, std::string_view right) {
  const TokenId left_id = vocabulary_.find(left);
  const TokenId right_id = vocabulary_.find(right);
  const TokenId result = vocabulary_.find(left, right);
  if (left_id == kNoToken || right_id == kNoToken || result == kNoToken) return false;
  if (results_.size() == results_.capacity()) {
    fail("{}: the merges changed while they were being read. Try again.", vocabulary_.place());
  }
  const uint64_t pair = pair_of(left_id, right_id);
  slots_[slot_of(pair)] = uint64_t{results_.size()} << kPairBits | pair;
  results_.push_back(result);
  return true;
}

Merge ListedMerges::find(TokenId left, TokenId right) const {
  const uint64_t entry = slots_[slot_of(pair_of(left, right))];
  if (entry == kFreeSlot) return {};
  const auto rank = static_cast<uint32_t>(entry >> kPairBits);
  return {rank, results_[rank]};
}

size_t ListedMerges::slot_of(uint64_t pair) const {
  TableHash hash = empty_hash_;
  hash.add(pair);
  size_t slot = hash.slot(slots_.size());
  while (slots_[slot] != kFreeSlot && (slots_[slot] & kPairMask) != pair) {
    if (++slot == slots_.size()) slot = 0;
  }
  return slot;
}

Merge ScoredMerges::find(TokenId left, TokenId right) const {
  const TokenId result = vocabulary_.find(vocabulary_.text(left), vocabulary_.text(right));
  if (result == kNoToken || std::isnan(scores_[result])) return {};
  // A negative float's bits rise as it falls; a positive one's must be turned round.
  constexpr uint32_t kSignBit = 1U << 31;
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(scores_[result]));
  return {(bits & kSignBit) != 0 ? bits : kSignBit - bits, result};
}

}  // namespace snug
