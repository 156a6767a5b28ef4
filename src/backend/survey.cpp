#include "backend/survey.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>

#include "base/string_util.h"

namespace snug::gpu {
namespace {

constexpr std::string_view kHidden = "CUDA_VISIBLE_DEVICES leaves it out";

const PresentGpu* find_present(const std::vector<PresentGpu>& present, const FoundGpu& gpu) {
  const auto same = std::ranges::find(present, gpu.pci_address, &PresentGpu::pci_address);
  return gpu.pci_address.empty() || same == present.end() ? nullptr : &*same;
}

// CUDA reads the variable itself, and for Vulkan we do as it would. Numbers count NVIDIA's GPUs by address
// or, if there are none, all. The list ends at its first entry that names no GPU.
std::vector<size_t> choose_visible(const std::vector<PresentGpu>& present, const std::vector<FoundGpu>& gpus,
                                   const std::optional<std::string>& visible) {
  std::vector<size_t> counted(gpus.size());
  std::iota(counted.begin(), counted.end(), 0);
  if (!visible || gpus.empty() || gpus[0].api == GpuApi::cuda) return counted;
  const auto is_nvidia = [&](size_t index) {
    const PresentGpu* const same = find_present(present, gpus[index]);
    return same != nullptr ? same->is_nvidia : gpus[index].name.find("NVIDIA") != std::string::npos;
  };
  if (std::ranges::any_of(counted, is_nvidia)) std::erase_if(counted, std::not_fn(is_nvidia));
  std::ranges::sort(counted, {}, [&](size_t index) { return std::pair(gpus[index].pci_address, index); });

  std::vector<size_t> chosen;
  for (const std::string_view field : split(*visible, ',')) {
    const std::string_view entry = trim(field);
    const auto has_that_uuid = [&](size_t index) {
      const PresentGpu* const same = find_present(present, gpus[index]);
      return same != nullptr && entry.starts_with("GPU-") && same->uuid.starts_with(entry);
    };
    const uint64_t number =
        parse_unsigned(entry).value_or(std::ranges::find_if(counted, has_that_uuid) - counted.begin());
    if (number >= counted.size() || std::ranges::find(chosen, counted[number]) != chosen.end()) break;
    chosen.push_back(counted[number]);
  }
  return chosen;
}

// CUDA has made its context by the time that it says what is free, and the plan counts that itself. The
// context grows with the GPU's cores (527 MiB on an H100), and cannot be told from other processes' memory.
void count_cuda_context(FoundGpu& gpu) {
  constexpr uint64_t kMostContextBytes = 768 * kMiB;
  gpu.context_bytes = std::min(gpu.total_bytes - gpu.free_bytes, kMostContextBytes);
  gpu.free_bytes += *gpu.context_bytes;
}

}  // namespace

std::vector<SurveyedGpu> survey(const std::vector<PresentGpu>& present, const DriverReport& driver,
                                const std::optional<std::string>& visible, bool allows_software) {
  std::vector<SurveyedGpu> all;
  const auto add = [&](const FoundGpu& gpu, std::string_view why_unusable) {
    const PresentGpu* const same = find_present(present, gpu);
    all.push_back({gpu.name, gpu, gpu.link_bytes_per_second, std::string(why_unusable)});
    if (!gpu.link_bytes_per_second && same != nullptr)
      all.back().link_bytes_per_second = same->link_bytes_per_second;
    if (gpu.api == GpuApi::cuda && !gpu.context_bytes) count_cuda_context(*all.back().found);
  };
  const std::vector<size_t> chosen = choose_visible(present, driver.gpus, visible);
  for (const size_t index : chosen) {
    const bool is_barred = driver.gpus[index].kind == GpuKind::software && !allows_software;
    add(driver.gpus[index], is_barred ? "it is a software device, which is used only with --device gpu"
                                      : std::string_view(driver.gpus[index].fault));
  }
  for (size_t index = 0; index < driver.gpus.size(); ++index) {
    if (std::ranges::find(chosen, index) == chosen.end()) add(driver.gpus[index], kHidden);
  }

  // Where one side gives no address, any real GPU that the driver found may be this one.
  auto unmatched = std::ranges::count_if(driver.gpus, [&](const FoundGpu& gpu) {
    return gpu.kind != GpuKind::software && find_present(present, gpu) == nullptr;
  });
  for (const PresentGpu& gpu : present) {
    const auto is_this = [&](const FoundGpu& found) { return find_present(present, found) == &gpu; };
    if (std::ranges::any_of(driver.gpus, is_this) || unmatched-- > 0) continue;
    std::string why = driver.trouble;
    if (driver.api == GpuApi::cuda && gpu.is_nvidia && visible) why = fmt::format("{}, or {}", kHidden, why);
    if (driver.api == GpuApi::cuda && !gpu.is_nvidia)
      why =
          "this snug was built for CUDA. Install the Vulkan wheel, or build with 'scripts/build --gpu "
          "vulkan'";
    if (!gpu.has_driver) why = "no kernel driver is loaded for it. Install its maker's driver";
    all.push_back({.name = gpu.name, .why_unusable = why});
  }
  std::vector<SurveyedGpu> ordered;
  for (const int rank : {0, 1, 2}) {
    std::ranges::copy_if(all, std::back_inserter(ordered), [&](const SurveyedGpu& gpu) {
      return rank == (!gpu.is_usable() ? 2 : gpu.found->kind == GpuKind::integrated ? 1 : 0);
    });
  }
  return ordered;
}

MachineSurvey survey_machine(const Driver& driver, const std::vector<PresentGpu>& present, Search search) {
  std::optional<std::string> visible;  // Empty means none, not unset.
  if (const char* const value = std::getenv("CUDA_VISIBLE_DEVICES")) visible = value;
  const bool allows_software = search.asks_for_software || driver.facts().is_emulated;
  search.asks_for_software = allows_software && present.empty();
  // A GPU that the user has hidden is not even tested.
  std::optional<std::vector<size_t>> chosen;
  search.wants_test = [](size_t) { return false; };
  if (visible && driver.facts().api != GpuApi::cuda)
    chosen = choose_visible(present, driver.find_gpus(search).gpus, visible);
  search.wants_test = [&](size_t number) { return !chosen || std::ranges::count(*chosen, number) > 0; };
  const DriverReport report = driver.find_gpus(search);
  return {survey(present, report, visible, allows_software), report.driver_bytes, report.trouble};
}

}  // namespace snug::gpu
