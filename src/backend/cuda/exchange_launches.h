#pragma once

#include "backend/cuda/launcher.h"

namespace snug::cuda {

void launch(Launcher& launcher, const ExchangeStep& step);

}  // namespace snug::cuda
