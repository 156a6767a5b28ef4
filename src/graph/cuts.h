#pragma once

#include "graph/shard.h"

// Shares columns and heads out among a team, in proportion to its members' shares.
namespace snug {

// In whole tiles of a matrix's rows.
ValueCut cut_evenly(uint32_t width, std::span<const uint32_t> shares);
// Whether that leaves more than one member something to send.
bool can_cut_evenly(uint32_t width);

// Counted in heads. A member has whole heads of the cache or, where there are fewer than members, one of them
// and some of its queries.
struct HeadCuts {
  ValueCut cache;
  ValueCut queries;
};
HeadCuts cut_heads(uint32_t cache_heads, uint32_t group, std::span<const uint32_t> shares);

// With so many columns for each of its own.
ValueCut widened(ValueCut cut, uint32_t factor);

}  // namespace snug
