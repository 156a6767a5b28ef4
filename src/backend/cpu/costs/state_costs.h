#pragma once

#include <cstdint>

#include "graph/description.h"
#include "graph/pass.h"

// What layers' state takes in RAM. The processor's back end lays it out by the same functions.
namespace snug::state_costs {

// A q8 page starts with f16 scales, as [run of columns][token]. A number is its scale times (code - zero).
inline constexpr uint32_t kQ8RunColumns = 32;
inline constexpr uint32_t kQ8Zero = 128;
uint64_t q8_scale_bytes(const StateKind& kind);

// A sparse kind's page is cells, each one key or its values, whole. In q8, its scales follow its codes.
uint64_t cells_per_page(const StateKind& kind);
uint64_t cell_bytes(const StateKind& kind, CacheType type);

// One head's keys, or values, for one page of one layer.
uint64_t head_page_bytes(const StateKind& kind, CacheType type);
uint64_t pool_bytes(const StateKind& kind, CacheType type, uint64_t page_count);

}  // namespace snug::state_costs
