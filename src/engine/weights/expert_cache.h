#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/description.h"

namespace snug {

// Decides which experts a fixed number of slots hold: those that have lately been chosen most often. A pass
// goes through the layers in a cycle, so a small cache that took in every expert would lose each before its
// turn. Only the constructor allocates.
class ExpertCache {
 public:
  static constexpr uint32_t kNone = UINT32_MAX;

  struct Entry {
    float uses = 0;
    uint32_t slot = kNone;
    bool is_filled = false;  // For the owner to set.
  };

  ExpertCache(const ModelDescription& model, uint32_t slot_count);

  // Counts these uses, and gives slots to those of the chosen that deserve one. None of the chosen loses its
  // own.
  void count_uses(uint32_t mixture, std::span<const uint32_t> row_counts, uint32_t rows);
  Entry& entry(uint32_t mixture, uint32_t expert) { return entries_[first_entries_[mixture] + expert]; }

 private:
  // The slot that is free or least used, but for those of the chosen. kNone if there is no other.
  [[nodiscard]] uint32_t find_victim(size_t first_entry, std::span<const uint32_t> row_counts) const;

  std::vector<Entry> entries_;
  std::vector<size_t> first_entries_;  // By mixture.
  std::vector<uint32_t> owners_;       // By slot.
  uint32_t used_slots_ = 0;
  uint32_t last_mixture_ = 0;
};

}  // namespace snug
