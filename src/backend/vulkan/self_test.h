#pragma once

#include <ggml-backend.h>

#include "backend/vulkan/costs/costs.h"

namespace snug::gpu {

// Whether the device gets a known matrix product wrong, as some pairs of driver and ggml do without a word.
// One that has no room for the test is not accused.
bool multiplies_wrongly(ggml_backend_dev_t device, GpuApi api);

}  // namespace snug::gpu
