#pragma once

#include "backend/cuda/costs/buffers.h"
#include "backend/cuda/costs/matrices.h"

namespace snug::cuda {

struct LookupStep {
  Lookup action;
  BufferId out;
};

struct ProductStep {
  uint32_t matrix = 0;
  BufferId x = 0;
  std::optional<Activate> activation;
  std::optional<View> addend;
  BufferId out = 0;
  std::optional<BufferId> sorted_x;
  bool reads_top_bytes = false;  // If the matrix is packed.
};

using ProductSteps = std::tuple<LookupStep, ProductStep>;

// What a product with it reads.
Format format_for(const FusedMatrix& matrix, bool has_bf16);

void lower(Lowerer& lowerer, const Lookup& action);
void lower(Lowerer& lowerer, const Linear& action);

// What the model needs of this family that it lacks, or nothing.
std::string why_not_products(const ModelDescription& model);

}  // namespace snug::cuda
