#pragma once

#include "backend/cuda/costs/buffers.h"

namespace snug::cuda {

using RecurrentSteps = std::tuple<>;

// What the model needs of this family that it lacks, or nothing.
std::string why_not_recurrent(const ModelDescription& model);

}  // namespace snug::cuda
