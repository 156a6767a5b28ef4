#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backend/accelerator.h"
#include "plan/gpu_plan.h"

// The way in to ggml. A build without it has these functions too.
namespace snug::gpu {

struct FoundGpu {
  std::string name;
  GpuApi api = GpuApi::cuda;
  GpuKind kind = GpuKind::discrete;
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
  std::string pci_address;  // May be empty.
  size_t number = 0;        // The driver's.
  std::string fault;        // What is wrong with it, and what to do about that.
};

struct DriverReport {
  std::vector<FoundGpu> gpus;
  uint64_t driver_bytes = 0;  // The RAM that it took to ask.
  std::string trouble;        // Why there may be more GPUs than these, and what to do about it.
};

inline constexpr std::string_view kNoGpuSupport =
    "this snug was built without GPU support. Install a wheel that has it, or build again: 'scripts/build "
    "--gpu', or pip install with SNUG_GPU=cuda or vulkan";

// "CUDA" or "Vulkan"; empty in a build without ggml.
std::string_view back_end_name();

// Asks in a child process, so call it before make_accelerator(). Real GPUs
// whose numbers `wants_test` takes must get a small product right. Vulkan lists a software device only if
// told to.
DriverReport find_gpus(bool asks_for_software, const std::function<bool(size_t)>& wants_test);

// Starts the driver, which takes RAM for good. Borrows the model. Takes none of the GPU's memory yet. Null if
// the GPU does not start.
std::unique_ptr<Accelerator> make_accelerator(const FoundGpu& gpu, const ModelDescription& model,
                                              const GpuPlan& plan, Site site);

}  // namespace snug::gpu
