#pragma once

#include "backend/cuda/launcher.h"

namespace snug::cuda {

void launch(Launcher& launcher, const LookupStep& step);
void launch(Launcher& launcher, const ProductStep& step);

// Before a product with a stack of heads: lays it out where its table expects it, if it lies on the disk.
void bring_stack(Launcher& launcher, uint32_t matrix);

}  // namespace snug::cuda
