#pragma once

#include "backend/cuda/kernels/experts.h"
#include "backend/cuda/launcher.h"

namespace snug::cuda {

// Adds one of the products of a layer whose experts are cached, after all that brings them.
void launch_cached(Launcher& launcher, const GroupedProductStep& step, const GroupList& list,
                   const ProductKernel& product, ProductArguments arguments);

}  // namespace snug::cuda
