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

struct Term {
  WeightId weight = 0;
  Rows x;
  Rows out;
};

inline constexpr size_t kMostTerms = 32;

// Products that do not depend on one another, with the same bits as one by one. The threads share those of
// resident matrices as one job, and neighbours that have the same x stage it once. `staging` has room for the
// rows of any one of them.
void multiply_together(Device& device, const ModelDescription& model, std::span<const Term> terms,
                       WeightSource& source, std::span<std::byte> staging);

}  // namespace snug::cpu
