#pragma once

#include <ggml-backend.h>

#include <string>

#include "backend/vulkan/costs/costs.h"

// ggml's CUDA or Vulkan library. It is loaded only on demand, so that snug starts without a driver, and a run
// on the processor does not pay for its hundreds of megabytes.
namespace snug::gpu::library {

GpuApi api();
// Both load it. No devices, if that fails.
size_t device_count();
ggml_backend_dev_t device(size_t number);

// The errors that it has logged, which is all that is kept of its log.
std::string& complaints();

}  // namespace snug::gpu::library
