// Finding ggml's GPUs.

#include "backend/probe.h"

#include <unistd.h>

#include <cstdlib>

#include "backend/vulkan/driver.h"
#include "backend/vulkan/library.h"
#include "backend/vulkan/self_test.h"
#include "base/string_util.h"

namespace snug::gpu {
namespace {

const ProbeLog* child_log = nullptr;  // ggml's last words come with no context.

void send_last_words(const char* words) {
  child_log->complain(library::complaints().empty() ? words : library::complaints());
  _exit(1);
}

GpuKind kind_of(const ggml_backend_dev_props& properties) {
  const std::string name = to_lower(properties.description);
  for (const std::string_view mark : {"llvmpipe", "swiftshader"}) {
    if (name.find(mark) != std::string::npos) return GpuKind::software;
  }
  return properties.type == GGML_BACKEND_DEVICE_TYPE_IGPU ? GpuKind::integrated : GpuKind::discrete;
}

void probe(size_t first, const Search& search, const ProbeLog& log) {
  for (size_t number = first; number < library::device_count(); ++number) {
    ggml_backend_dev_t device = library::device(number);
    log.begin(ggml_backend_dev_description(device));
    ggml_backend_dev_props properties{};
    ggml_backend_dev_get_props(device, &properties);
    FoundGpu gpu{.kind = kind_of(properties),
                 .total_bytes = properties.memory_total,
                 .free_bytes = properties.memory_free,
                 .pci_address = to_lower(properties.device_id != nullptr ? properties.device_id : "")};
    if (gpu.kind != GpuKind::software && search.wants_test(number) &&
        multiplies_wrongly(device, library::api())) {
      gpu.fault = fmt::format("it gets a known matrix product wrong. Update its driver{}",
                              library::api() == GpuApi::vulkan ? ", or set GGML_VK_DISABLE_COOPMAT=1" : "");
    }
    log.end(gpu);
  }
  log.complain(library::complaints());
}

}  // namespace

DriverReport probe_ggml(const Search& search) {
  if (search.asks_for_software) setenv("GGML_VK_VISIBLE_DEVICES", "0", 0);
  DriverReport report = probe_in_child(library::api(), [&](size_t first, const ProbeLog& log) {
    child_log = &log;
    ggml_set_abort_callback(send_last_words);
    try {
      probe(first, search, log);
    } catch (const std::runtime_error& error) {
      send_last_words(error.what());
    }
  });
  const std::string complaint = report.trouble.empty() ? "" : fmt::format(" ({})", report.trouble);
  report.trouble =
      library::api() == GpuApi::cuda
          ? fmt::format("CUDA does not list it{}. Check 'nvidia-smi'; in Docker, pass '--gpus all'",
                        complaint)
          : fmt::format(
                "Vulkan does not list it{}. Install its Vulkan driver, and check 'vulkaninfo'; in Docker, "
                "pass '--gpus all -e NVIDIA_DRIVER_CAPABILITIES=all' or '--device /dev/dri'",
                complaint);
  return report;
}

}  // namespace snug::gpu
