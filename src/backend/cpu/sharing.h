#pragma once

#include <cstddef>
#include <cstdint>

// Cutting a product with many tokens into shares for the threads. No cut changes its bits.
namespace snug::cpu {

// The size of a share. The last along each axis may be smaller.
struct Sharing {
  size_t strips;
  size_t tokens;
};

// What a multiplier can take. The defaults are those of the vector kernels.
struct ShareRules {
  size_t most_strips;
  size_t group_strips = 4;  // What its widest kernel takes at once. A share has whole groups, or one strip.
  size_t most_tokens = SIZE_MAX;
  size_t least_tokens = 48;  // Tokens are not cut finer than this, unless `most_tokens` demands it.
  size_t token_unit = 6;
  // Reading a token's inputs takes as long as multiplying them by this many strips,
  size_t input_cost_strips = 1;
  // and reading and unpacking a strip as long as multiplying it by this many tokens.
  size_t weight_cost_tokens = 24;
};

// The size with which the last thread should finish soonest. Small shares keep every thread busy to the end,
// but narrow ones read the inputs again and again, and short ones the weights.
Sharing share_evenly(const ShareRules& rules, size_t strips, size_t tokens, size_t threads);

}  // namespace snug::cpu
