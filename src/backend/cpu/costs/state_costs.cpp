#include "backend/cpu/costs/state_costs.h"

#include <algorithm>

#include "graph/scratch_layout.h"

namespace snug::state_costs {

uint64_t q8_scale_bytes(const StateKind& kind) {
  return ceil_div(kind.head_width, kQ8RunColumns) * kPageTokens * sizeof(uint16_t);
}

uint64_t cells_per_page(const StateKind& kind) { return ceil_div(kPageTokens, kind.group_tokens); }

uint64_t cell_bytes(const StateKind& kind, CacheType type) {
  const uint64_t count = padded_width(kind.head_width);
  return type == CacheType::q8 ? q8_scale_bytes(kind) / kPageTokens + count
                               : count * (type == CacheType::f32 ? 4 : 2);
}

uint64_t head_page_bytes(const StateKind& kind, CacheType type) {
  return cells_per_page(kind) * cell_bytes(kind, type);
}

uint64_t pool_bytes(const StateKind& kind, CacheType type, uint64_t page_count) {
  // More than any machine has, yet safe to add up. A config can ask for more than 64 bits can count.
  constexpr uint64_t kMostBytes = uint64_t{1} << 56;
  const uint64_t layer_bytes =
      kind.is_recurrent() ? kind.recurrent_floats * sizeof(float)
                          : (kind.latent_width > 0 ? 1 : 2) * head_page_bytes(kind, type) * kind.heads;
  const uint64_t patch_bytes = sizeof(float) * kind.patch_floats * kPageTokens;
  return std::min(
      checked_multiply((layer_bytes + patch_bytes) * kind.layer_count, page_count).value_or(kMostBytes),
      kMostBytes);
}

}  // namespace snug::state_costs
