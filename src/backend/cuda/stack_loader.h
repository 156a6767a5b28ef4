#pragma once

#include <functional>

#include "backend/cuda/courier.h"

// What stacks need while loading, beyond what any matrix does. See costs/stacks.h.
namespace snug::cuda {

// Sends a matrix that kernels read as plain floats. `visit` may check or change each line.
void send_as_floats(Courier& courier, const Residence& residence, WeightSource& source, WeightId id,
                    const std::function<void(uint32_t line, std::span<float> numbers)>& visit);

// A quantised weight's scales run the wrong way for its transpose, so the processor decodes it.
void load_transposed(Device& device, Courier& courier, const Residence& residence, WeightSource& source,
                     const FusedMatrix& matrix, const Matrix& planes);

// Each stack's table of members, once its planes are settled, the tables that give tokens their experts, and
// the experts' adapters. Refuses a table that names an expert that is not there.
void load_tables(Courier& courier, const Residence& residence, WeightSource& source);

}  // namespace snug::cuda
