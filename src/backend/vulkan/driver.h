#pragma once

#include "backend/driver.h"

namespace snug::gpu {

// For Vulkan or CUDA, whichever the ggml of this build has.
const Driver& ggml_driver();

// Its find_gpus(). Real GPUs whose numbers the search wants tested must get a small product right.
DriverReport probe_ggml(const Search& search);

}  // namespace snug::gpu
