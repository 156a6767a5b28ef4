#pragma once

#include <optional>
#include <span>

#include "backend/cpu/kv_cache.h"

// The operations on sparse kinds of state. All rows are the segments' tokens in order. A token's result
// depends only on its own sequence's keys, and never on how the work is shared out.
namespace snug::cpu {

struct CompressInputs {
  SparseLayer recent;
  const float* biases;  // Each of these may be null.
  const float* norm;
  const Rope* rope;
};

void compress(Device& device, const Compress& action, const CompressInputs& inputs, const SparseLayer& groups,
              std::span<const Segment> segments);

// `head_weights` may be empty.
void choose_keys(Device& device, const SparseLayer& keys, std::span<const Segment> segments,
                 const Rows& queries, const Rows& head_weights, const Rows& out);

struct SparseInputs {
  SparseLayer keys;
  std::optional<SparseLayer> window;
  const float* sinks;  // May be null.
  Rows queries;
  Rows choices;  // May be empty.
};

void attend_sparsely(Device& device, const AttendSparsely& action, const SparseInputs& inputs,
                     std::span<const Segment> segments, const Rows& out);

struct TokenPlace {
  const Segment* segment;
  uint32_t position;
};

inline TokenPlace place_of_row(std::span<const Segment> segments, size_t row) {
  const Segment* segment = segments.data();
  for (; row >= segment->tokens.size(); ++segment) row -= segment->tokens.size();
  return {segment, static_cast<uint32_t>(segment->first_position + row)};
}

}  // namespace snug::cpu
