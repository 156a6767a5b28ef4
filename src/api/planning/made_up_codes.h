#pragma once

#include <cstddef>
#include <vector>

#include "graph/description.h"

namespace snug {

// One file with noise for all of a model's weights, at their offsets. They may be floats, GGUF's blocks,
// GPTQ, AWQ or FP8. Each matrix in act-order has an order of its own.
std::vector<std::byte> made_up_codes(const ModelDescription& model);

}  // namespace snug
