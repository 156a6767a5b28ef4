#pragma once

#include <cstddef>

#include "backend/cpu/device.h"
#include "graph/description.h"
#include "graph/pass.h"

namespace snug::cpu {

// Asks for all that multiply() will acquire, in its order.
void prefetch_matrix(const ModelDescription& model, WeightId weight, WeightSource& source);

// out = x times the weight's transpose, a tile at a time, on all the device's threads.
// If the matrix's lines are rows, `out` may be for only its first.
// If x is several times as wide as the matrix, its rows are so many groups, each for its own columns of x.
// `staging` holds cpu_costs::staged_row_bytes() for each row of x.
void multiply(Device& device, const ModelDescription& model, WeightId weight, WeightSource& source,
              const Rows& x, std::byte* staging, const Rows& out);

}  // namespace snug::cpu
