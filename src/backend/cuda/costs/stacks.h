#pragma once

#include "backend/cuda/costs/matrices.h"

// A layer's experts, or a matrix's heads, are the members of one tall matrix, so that thousands of them cost
// no more to plan and to load than one. Products find each member through a table.
namespace snug::cuda {

// For Matrices::add().
std::vector<FusedMatrix> make_stacks(const ModelDescription& model);

uint32_t find_stack(const Matrices& matrices, const LinearByHead& action);
// Whether each of its experts has its three matrices in the same encodings as the first.
bool can_stack(const ModelDescription& model, const Mixture& mixture);

// An entry of the table, and the size of all of it, which is 0 for any other matrix.
Matrix member_of(const FusedMatrix& stack, const Matrix& planes, uint32_t member);
inline uint64_t table_bytes(const FusedMatrix& matrix) { return matrix.members * sizeof(Matrix); }

}  // namespace snug::cuda
