#pragma once

#include "backend/driver.h"

namespace snug::cuda {

// For snug's own kernels, on NVIDIA's GPUs or on the emulator, whichever the program has.
const gpu::Driver& driver();

}  // namespace snug::cuda
