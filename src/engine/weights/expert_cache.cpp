#include "engine/weights/expert_cache.h"

#include <algorithm>
#include <cmath>

namespace snug {
namespace {

// After so many tokens, a use counts half. Trained routers mostly come back to an expert within a few tokens.
constexpr float kHalfLifeTokens = 16;

}  // namespace

ExpertCache::ExpertCache(const ModelDescription& model, uint32_t slot_count) : owners_(slot_count, kNone) {
  size_t count = 0;
  for (const Mixture& mixture : model.mixtures) {
    first_entries_.push_back(count);
    count += mixture.experts.size();
  }
  entries_.resize(count);
}

uint32_t ExpertCache::find_victim(size_t first_entry, std::span<const uint32_t> row_counts) const {
  if (used_slots_ < owners_.size()) return used_slots_;
  uint32_t victim = kNone;
  for (uint32_t slot = 0; slot < owners_.size(); ++slot) {
    const size_t owner = owners_[slot];
    if (owner >= first_entry && owner - first_entry < row_counts.size() &&
        row_counts[owner - first_entry] > 0)
      continue;
    if (victim == kNone || entries_[owner].uses < entries_[owners_[victim]].uses) victim = slot;
  }
  return victim;
}

void ExpertCache::count_uses(uint32_t mixture, std::span<const uint32_t> row_counts, uint32_t rows) {
  // A long chunk must not outweigh the many tokens that follow it.
  const float tokens = std::min(static_cast<float>(rows), kHalfLifeTokens);
  if (mixture <= last_mixture_) {
    const float fading = std::exp2(-tokens / kHalfLifeTokens);
    for (Entry& entry : entries_) entry.uses = entry.uses < 1e-20F ? 0 : entry.uses * fading;
  }
  last_mixture_ = mixture;
  const size_t first = first_entries_[mixture];
  for (size_t expert = 0; expert < row_counts.size(); ++expert) {
    if (row_counts[expert] == 0) continue;
    Entry& entry = entries_[first + expert];
    entry.uses += static_cast<float>(row_counts[expert]) * tokens / static_cast<float>(rows);
    const uint32_t slot = entry.slot == kNone ? find_victim(first, row_counts) : kNone;
    if (slot == kNone) continue;
    if (owners_[slot] == kNone) {
      ++used_slots_;
    } else {
      Entry& other = entries_[owners_[slot]];
      if (entry.uses <= other.uses) continue;
      other = {other.uses};
    }
    owners_[slot] = static_cast<uint32_t>(first + expert);
    entry.slot = slot;
  }
}

}  // namespace snug
