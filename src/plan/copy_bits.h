#pragma once

#include <span>
#include <vector>

#include "graph/draft_copy.h"

namespace snug {

uint64_t bytes_of(const ModelDescription& model, std::span<const MatrixCopy> copies);

// Copies of these matrices with as many bits as fit in `bytes`, but never fewer than four.
std::vector<MatrixCopy> choose_copy_bits(const ModelDescription& model, std::span<const WeightId> matrices,
                                         uint64_t bytes, bool is_for_gpu);

// Copies of all the matrices in one format, so that a GPU can fuse them as it does the true ones. Empty if
// they would be little smaller than those.
std::vector<MatrixCopy> even_copies(const ModelDescription& model, const Encoding& encoding);

struct CopySize {
  uint64_t bytes = 0;
  double bits_per_weight = 0;
};
// Of the copies that a model has, wherever they lie.
CopySize size_of_copy(const ModelDescription& model);

}  // namespace snug
