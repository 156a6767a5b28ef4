#pragma once

#include "backend/cuda/launcher.h"

namespace snug::cuda {

void launch(Launcher& launcher, const LookupStep& step);
void launch(Launcher& launcher, const ProductStep& step);

}  // namespace snug::cuda
