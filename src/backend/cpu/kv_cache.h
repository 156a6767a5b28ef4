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

// One layer of a sparse kind, whose keys are numbered from 0. A latent kind's values are its keys.
struct SparseLayer {
  const StateKind* kind = nullptr;
  uint32_t pool = 0;  // Indexes Segment::pages.
  CacheType type = CacheType::f32;
  std::byte* keys = nullptr;  // The first head's pages.
  size_t head_bytes = 0;
  size_t values_offset_bytes = 0;
  size_t page_bytes = 0;
  size_t cell_bytes = 0;

  [[nodiscard]] std::byte* key(const Segment& segment, size_t head, size_t number) const {
    const size_t position = (number + 1) * kind->group_tokens - 1;
    return keys + head * head_bytes + segment.pages[pool][position / kPageTokens] * page_bytes +
           position % kPageTokens / kind->group_tokens * cell_bytes;
  }
  // A token sees the keys before this one.
  [[nodiscard]] uint32_t end_seen(uint32_t position) const { return (position + 1) / kind->group_tokens; }
  void store(const float* from, std::byte* cell) const;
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
  [[nodiscard]] SparseLayer sparse_layer(const StateSlot& slot) const;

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
