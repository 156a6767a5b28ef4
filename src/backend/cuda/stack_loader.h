#pragma once

#include "backend/cuda/courier.h"

// What stacks need while loading, beyond what any matrix does. See costs/stacks.h.
namespace snug::cuda {

// A quantised weight's scales run the wrong way for its transpose, so the processor decodes it.
void load_transposed(Device& device, Courier& courier, const Residence& residence, WeightSource& source,
                     const FusedMatrix& matrix, const Matrix& planes);

// Each stack's table of members, once its planes are settled, and the tables that give tokens their experts.
// Refuses one of those that names an expert that is not there.
void load_tables(Courier& courier, const Residence& residence, WeightSource& source);

}  // namespace snug::cuda
