#pragma once

#include "backend/cuda/launcher.h"

namespace snug::cuda {

void launch(Launcher& launcher, const DispatchStep& step);
void launch(Launcher& launcher, const StageHeadsStep& step);
void launch(Launcher& launcher, const GroupedProductStep& step);
void launch(Launcher& launcher, const ExpertActivationStep& step);
void launch(Launcher& launcher, const CombineStep& step);

}  // namespace snug::cuda
