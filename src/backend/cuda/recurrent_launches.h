#pragma once

#include "backend/cuda/launcher.h"

namespace snug::cuda {

void launch(Launcher& launcher, const ConvolveStep& step);
void launch(Launcher& launcher, const RuleStep& step);

}  // namespace snug::cuda
