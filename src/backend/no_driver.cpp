// Takes the place of ggml/ in a build without it.

#include "backend/driver.h"
#include "base/error.h"

namespace snug::gpu {

std::string_view back_end_name() { return ""; }

DriverReport find_gpus(bool /*asks_for_software*/, const std::function<bool(size_t)>& /*wants_test*/) {
  return {.trouble = std::string(kNoGpuSupport) + ", or with pip and SNUG_GPU=vulkan or cuda"};
}

std::unique_ptr<Accelerator> make_accelerator(const FoundGpu& /*gpu*/, const ModelDescription& /*model*/,
                                              const GpuPlan& /*plan*/, Site /*site*/) {
  abort_on_bug("a GPU was found without a driver", __FILE__, __LINE__);
}

}  // namespace snug::gpu
