#pragma once

#include "models/builder.h"

namespace snug {

// Self-attention in which a token sees its whole text, or the style's window of it on either side. Nothing
// outlives a layer, so all that are alike share one slot, which then stays in the processor's cache.
Value attend_both_ways(ModelBuilder& model, Value queries, Value keys, Value values,
                       const AttentionStyle& style);

}  // namespace snug
