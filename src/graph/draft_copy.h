#pragma once

#include <span>
#include <vector>

#include "graph/description.h"

namespace snug {

struct MatrixCopy {
  WeightId original = 0;
  const Encoding* encoding = nullptr;
};

// Those that a draft could have copies of: the decoder's plain products. Experts are never copied.
std::vector<WeightId> copyable_matrices(const ModelDescription& model);

// Whether the matrix can be rounded to this block format, and would be smaller for it.
bool can_copy_as(const Weight& matrix, const Encoding& encoding);

// The same for a GPU that rounds the matrix that it holds, and so can start from a quantised one.
bool can_requantise_as(const Weight& matrix, const Encoding& encoding);
// Whether it is a copy of such a one.
bool is_requantised(const Weight& copy);

// The model with draft stages, which read these copies and share all its other weights.
ModelDescription with_draft_copy(ModelDescription model, std::span<const MatrixCopy> copies);
// The model with draft stages that read the top bytes of its own matrices, where a GPU holds them packed.
ModelDescription with_top_bytes_draft(ModelDescription model);

struct DraftMatrix {
  WeightId original = 0;
  WeightId in_draft = 0;
};
// For a model that one of those two has made, in the order of their products.
std::vector<DraftMatrix> matrices_of_draft(const ModelDescription& model);

}  // namespace snug
