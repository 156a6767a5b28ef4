#pragma once

#include "backend/backend.h"
#include "backend/cuda/residence.h"

// What the kernels are told about one pass: a PassHeader, and the lists that it points to. Both functions
// write it into pinned RAM, for the part of the GPU's memory with that name, and return its size.
namespace snug::cuda {

// Whether the sampling kernel answers it.
bool is_sampled(const Query& query);

uint64_t write_inputs(const Residence& residence, const Pass& pass, std::span<std::byte> pinned);
// For one query that did not come with its pass.
uint64_t write_late_inputs(const Residence& residence, uint32_t logit_row, const Query& query);

}  // namespace snug::cuda
