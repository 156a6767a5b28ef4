#pragma once

#include "backend/cuda/costs/buffers.h"

namespace snug::cuda {

using ExpertSteps = std::tuple<>;

// What the model needs of this family that it lacks, or nothing.
std::string why_not_experts(const ModelDescription& model);

}  // namespace snug::cuda
