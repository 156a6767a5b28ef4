#pragma once

#include "backend/cuda/kernels/frames.h"
#include "backend/cuda/kernels/kernels.h"

// The kernels of recurrent layers. Tokens go through one at a time, so no size of pass changes a bit.
namespace snug::cuda {

// One sequence of a pass. A page is given by its frame, and may be kNone. See Recurrence.
struct RecurrentSegment {
  uint32_t first_row, tokens;
  uint32_t from_page, to_page, snapshot_page, snapshot_after;
};

// One operation's floats in each page of its layer.
struct RecurrentPages {
  float* in_vram;
  float* in_ram;
  uint32_t page_floats;
};

struct ConvolveArguments {
  const PassHeader* pass;
  RecurrentPages state;  // As [row][column], the oldest row first.
  Source x;
  const float* weights;
  const float* bias;  // May be null.
  ActivationCurve curve;
  uint32_t width, taps, dilation;
  uint32_t block_rows;
  Target out;
};

// A selective scan is the delta rule without its correction: B is the key, and C the query.
enum class Rule : uint32_t { delta, delta_by_key, scan };

struct RuleArguments {
  const PassHeader* pass;
  RecurrentPages state;  // As [head][pair of value columns][key column][2], with padded heads.
  Source x;              // It has no gaps.
  uint32_t first_query, first_key, first_value;
  uint32_t heads, key_heads, keys_take_turns;
  uint32_t key_width, value_width, head_floats;
  Source steps, strengths;
  const float* rates;
  const float* biases;
  const float* skips;
  float least_exponent, least_step, most_step;
  Target out;
};

inline constexpr uint32_t kConvolveColumns = 256;
Kernel<ConvolveArguments> convolve_kernel();  // Blocks of rows by blocks of columns.

inline constexpr uint32_t kMostKeyWidth = 512;
// How many lanes share each pair of a matrix's columns, and how many columns a block then has.
constexpr uint32_t rule_lanes(uint32_t key_width) { return key_width <= kMostKeyWidth / 4 ? 8 : 32; }
constexpr uint32_t rule_columns(uint32_t lanes) { return 256 / lanes; }
Kernel<RuleArguments> rule_kernel(Rule rule, uint32_t key_width);  // Sequences by heads and their columns.

}  // namespace snug::cuda
