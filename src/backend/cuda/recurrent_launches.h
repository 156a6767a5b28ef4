#pragma once

#include "backend/cuda/launcher.h"

namespace snug::cuda {}  // namespace snug::cuda
