#pragma once

#include <cstddef>
#include <span>

#include "backend/cpu/device.h"
#include "base/arena.h"
#include "graph/description.h"
#include "graph/pass.h"

namespace snug::cpu {

struct ScoreBias {
  const PositionBias* rule = nullptr;  // Null for none.
  const float* table = nullptr;
  size_t heads = 0;
  const float* sinks = nullptr;
};

// The pages of one pool of keys and values. Which sequence owns which page is the engine's business.
class KvCache {
 public:
  KvCache(const StateKind& kind, CacheType type, uint32_t page_count, Arena& arena);

  // All rows are the segments' tokens in order. A latent kind has no values.
  void store(Device& device, const StateSlot& slot, std::span<const Segment> segments, const Rows& keys,
             const Rows& values);
  void attend(Device& device, const Attend& action, const ScoreBias& bias, std::span<const Segment> segments,
              const Rows& queries, const Rows& out) const;
  // See StateKind::patch_floats. The rows have no padding.
  [[nodiscard]] float* patch_rows() const;

 private:
  // All the pages of one head's keys lie together, and then those of its values.
  [[nodiscard]] std::byte* keys_of(uint32_t layer, size_t head) const;
  [[nodiscard]] std::byte* values_of(uint32_t layer, size_t head) const;
  void store_head(const float* from, std::byte* page, size_t cell, bool is_key) const;

  StateKind kind_;
  CacheType type_;
  size_t page_bytes_;
  size_t page_count_;
  std::span<std::byte> memory_;
};

}  // namespace snug::cpu
