#pragma once

#include "backend/backend.h"
#include "backend/cuda/residence.h"

// What the kernels are told about one pass: a PassHeader, and the lists that it points to. Both functions
// write it into pinned RAM, from where it goes to the GPU as a whole, and return its size.
namespace snug::cuda {

// Whether the sampling kernel answers it.
bool is_sampled(const Query& query);

uint64_t write_inputs(const Residence& residence, const Pass& pass, std::span<std::byte> pinned);
// For queries that did not come with their pass, from that logit row on. They are to lie at `device`.
uint64_t write_late_inputs(const Residence& residence, uint32_t first_row, std::span<const Query> queries,
                           std::span<std::byte> pinned, const std::byte* device);

}  // namespace snug::cuda
