#pragma once

#include "graph/pass.h"

namespace snug::cpu {

// A Lookup that needs_whole_text(). Each segment is one.
void look_up_by_text(const Lookup& action, const Weight& table, std::span<const Segment> segments,
                     WeightSource& weights, const Rows& out);

}  // namespace snug::cpu
