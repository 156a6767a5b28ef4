#pragma once

#include "backend/cuda/launcher.h"

namespace snug::cuda {

void launch(Launcher& launcher, const SparseWriteStep& step);
void launch(Launcher& launcher, const CompressStep& step);
void launch(Launcher& launcher, const ChooseKeysStep& step);
void launch(Launcher& launcher, const AttendSparselyStep& step);

}  // namespace snug::cuda
