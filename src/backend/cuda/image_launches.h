#pragma once

#include "backend/cuda/launcher.h"

namespace snug::cuda {

void launch(Launcher& launcher, const WritePatchesStep& step);
void launch(Launcher& launcher, const ReadPatchesStep& step);
void launch(Launcher& launcher, const ReadFeaturesStep& step);

}  // namespace snug::cuda
