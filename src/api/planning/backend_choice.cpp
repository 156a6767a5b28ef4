#include "api/planning/backend_choice.h"

#include <algorithm>

#include "api/planning/self_test.h"
#include "backend/cuda/costs/table.h"
#include "backend/vulkan/costs/costs.h"
#include "base/error.h"
#include "base/string_util.h"

namespace snug {
namespace {

const gpu::Driver* find_driver(bool own_kernels) {
  const auto found = std::ranges::find(
      gpu::drivers(), own_kernels, [](const gpu::Driver* driver) { return driver->facts().has_own_kernels; });
  return found == gpu::drivers().end() ? nullptr : *found;
}

}  // namespace

bool wants_own_kernels() {
  const std::string wish = to_lower(environment_variable("SNUG_BACKEND").value_or("auto"));
  if (wish != "auto" && wish != "cuda" && wish != "ggml")
    refuse("SNUG_BACKEND: '{}' is not valid. Give auto, cuda or ggml.", printable(wish));
  const gpu::Driver* const own = find_driver(true);
  return wish == "cuda" || (wish == "auto" && own != nullptr && own->facts().is_emulated);
}

std::vector<const gpu::Driver*> choose_drivers() {
  std::vector<const gpu::Driver*> chosen;
  if (wants_own_kernels()) {
    if (find_driver(true) == nullptr) {
      refuse(
          "SNUG_BACKEND is cuda, but this snug was built without its own CUDA kernels. Unset that, or build "
          "again: "
          "'scripts/build --gpu cuda'.");
    }
    chosen.push_back(find_driver(true));
  }
  if (const gpu::Driver* const ggml = find_driver(false)) chosen.push_back(ggml);
  return chosen;
}

std::string why_no_driver() {
  if (find_driver(true) != nullptr)
    return "this snug has only its own CUDA kernels, which are used if you set SNUG_BACKEND=cuda";
  return "this snug was built without GPU support. Install a wheel that has it, or build again: "
         "'scripts/build "
         "--gpu', or pip install with SNUG_GPU=cuda or vulkan";
}

std::shared_ptr<const GpuCosts> costs_of(bool own_kernels, const ModelOptions& options) {
  if (own_kernels) return std::make_shared<cuda::Table>(cuda::Packable{options.packs.value_or(true)});
  return std::make_shared<ggml_costs::Table>();
}

bool holds_every_matrix(const ModelDescription& model, const GpuRequest& gpus) {
  const Workload least{
      .context_tokens = kPageTokens, .encoder_tokens = kPageTokens, .decoder_tokens = kPageTokens};
  return !plan_gpus(model, least, gpus, 1).overflows(model);
}

std::string why_no_tower_on(const GpuRequest& gpus, const ModelDescription& with_tower) {
  if (gpus.gpus.empty() || gpus.costs->traits().takes_parts) return "";
  const std::string lack = cuda::why_unsupported(with_tower);
  if (lack.empty()) return "";
  return fmt::format(
      "snug's own CUDA kernels cannot run the vision tower: {}. Set SNUG_BACKEND=ggml, or pass --device cpu",
      lack);
}

gpu::MachineSurvey survey_gpus(const gpu::Driver& driver, const std::vector<PresentGpu>& present,
                               const ModelOptions& options) {
  return gpu::survey_machine(driver, present,
                             {.asks_for_software = options.device == DeviceChoice::gpu,
                              .self_test =
                                  [&](const gpu::FoundGpu& gpu) {
                                    return run_self_test(
                                        driver, gpu,
                                        gpu.kind == GpuKind::software ? SelfTest::shallow : SelfTest::deep);
                                  },
                              .vram_bytes = options.vram_bytes});
}

}  // namespace snug
