#include "backend/vulkan/driver.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "backend/vulkan/executor.h"
#include "backend/vulkan/library.h"

namespace snug::gpu {
namespace {

// ggml gives up the whole process, and its last words are seldom the cause.
void exit_with_cause(const char* words) {
  std::fprintf(stderr, "snug: error: the GPU failed: %s (%s). Pass a smaller --vram, or --device cpu.\n",
               words, library::complaints().c_str());
  _exit(1);
}

class GgmlDriver final : public Driver {
 public:
  [[nodiscard]] Facts facts() const override { return {library::api()}; }
  [[nodiscard]] DriverReport find_gpus(const Search& search) const override { return probe_ggml(search); }
  [[nodiscard]] std::unique_ptr<Accelerator> make_accelerator(const FoundGpu& gpu,
                                                              const ModelDescription& model,
                                                              const GpuPlan& plan, Site site) const override;
};

std::unique_ptr<Accelerator> GgmlDriver::make_accelerator(const FoundGpu& gpu, const ModelDescription& model,
                                                          const GpuPlan& plan, Site site) const {
  ggml_set_abort_callback(exit_with_cause);
  // Lavapipe offers matrix instructions with which ggml's products come out wrong.
  if (gpu.kind == GpuKind::software) {
    for (const char* const name : {"GGML_VK_DISABLE_COOPMAT", "GGML_VK_DISABLE_COOPMAT2"})
      setenv(name, "1", 0);
  }
  // The CUDA back end would keep a captured graph for every piece of every streamed matrix and, where state
  // is recurrent, for every make-up of a batch.
  const bool has_many_shapes =
      plan.workload.concurrency > 1 && std::ranges::any_of(model.states, &StateKind::is_recurrent);
  if (plan.stream_site != kHost || has_many_shapes) setenv("GGML_CUDA_DISABLE_GRAPHS", "1", 0);
  try {
    if (gpu.number >= library::device_count()) return nullptr;
    return std::make_unique<Executor>(library::device(gpu.number), gpu, model, plan, site);
  } catch (const std::runtime_error&) {
    return nullptr;
  }
}

}  // namespace

const Driver& ggml_driver() {
  static const GgmlDriver driver;
  return driver;
}

}  // namespace snug::gpu
