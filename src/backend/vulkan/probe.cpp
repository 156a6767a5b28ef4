// Finding GPUs. ggml aborts if one is full, busy or broken, so a child process does the asking, and reports
// each step as a line of JSON before it takes the next.

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "backend/driver.h"
#include "backend/vulkan/library.h"
#include "backend/vulkan/self_test.h"
#include "base/child_process.h"
#include "base/error.h"
#include "base/json.h"
#include "base/string_util.h"
#include "hardware/machine.h"

namespace snug::gpu {
namespace {

int report_descriptor = -1;  // Only the child sets it. ggml's last words come with no context.

void send(Json::Object members) {
  const std::string line = Json(std::move(members)).dump() + "\n";
  if (write(report_descriptor, line.data(), line.size()) < 0) _exit(1);
}

void send_last_words(const char* words) {
  send({{"complaint", library::complaints().empty() ? words : library::complaints()}});
  _exit(1);
}

GpuKind kind_of(const ggml_backend_dev_props& properties) {
  const std::string name = to_lower(properties.description);
  for (const std::string_view mark : {"llvmpipe", "swiftshader"}) {
    if (name.find(mark) != std::string::npos) return GpuKind::software;
  }
  return properties.type == GGML_BACKEND_DEVICE_TYPE_IGPU ? GpuKind::integrated : GpuKind::discrete;
}

void probe(size_t first, const std::function<bool(size_t)>& wants_test) {
  ggml_set_abort_callback(send_last_words);
  const uint64_t own_bytes = resident_bytes();
  for (size_t number = first; number < library::device_count(); ++number) {
    ggml_backend_dev_t device = library::device(number);
    send({{"name", ggml_backend_dev_description(device)}});
    ggml_backend_dev_props properties{};
    ggml_backend_dev_get_props(device, &properties);
    const GpuKind kind = kind_of(properties);
    send({{"kind", static_cast<int>(kind)},
          {"total", properties.memory_total},
          {"free", properties.memory_free},
          {"address", to_lower(properties.device_id != nullptr ? properties.device_id : "")}});
    const bool is_wrong =
        kind != GpuKind::software && wants_test(number) && multiplies_wrongly(device, library::api());
    send({{"is_wrong", is_wrong}, {"driver", std::max(resident_bytes(), own_bytes) - own_bytes}});
  }
  send({{"complaint", library::complaints()}});
}

// Adds what one child found, and returns its complaint. The last GPU keeps a fault if the child ended there.
std::string read_child(std::string_view output, DriverReport& report, bool& was_cut_short) {
  std::string complaint;
  for (const std::string_view line : split(output.substr(0, output.rfind('\n') + 1), '\n')) {
    if (line.empty()) continue;
    const Json step = Json::parse(line, "the GPU probe");
    if (step["name"].is_string()) {
      report.gpus.push_back(
          {.name = step["name"].string(), .api = library::api(), .number = report.gpus.size()});
      was_cut_short = true;
    } else if (step["kind"].is_integer()) {
      FoundGpu& gpu = report.gpus.back();
      gpu.kind = static_cast<GpuKind>(step["kind"].integer());
      gpu.total_bytes = step["total"].integer();
      gpu.free_bytes = std::min<uint64_t>(gpu.total_bytes, step["free"].integer());
      gpu.pci_address = step["address"].string();
    } else if (step["is_wrong"].is_bool()) {
      was_cut_short = false;
      report.driver_bytes = std::max<uint64_t>(report.driver_bytes, step["driver"].integer());
      if (step["is_wrong"].boolean()) {
        report.gpus.back().fault =
            fmt::format("it gets a known matrix product wrong. Update its driver{}",
                        library::api() == GpuApi::vulkan ? ", or set GGML_VK_DISABLE_COOPMAT=1" : "");
      }
    } else if (!step["complaint"].string().empty()) {
      complaint = fmt::format(" ({})", step["complaint"].string());
    }
  }
  return complaint;
}

}  // namespace

DriverReport find_gpus(bool asks_for_software, const std::function<bool(size_t)>& wants_test) {
  if (asks_for_software) setenv("GGML_VK_VISIBLE_DEVICES", "0", 0);
  DriverReport report;
  std::string complaint;
  for (bool was_cut_short = true; was_cut_short;) {
    const std::string output = output_of_child([&](int descriptor) {
      report_descriptor = descriptor;
      try {
        probe(report.gpus.size(), wants_test);
      } catch (const std::runtime_error& error) {
        send_last_words(error.what());
      }
    });
    was_cut_short = false;
    complaint = read_child(output, report, was_cut_short);
    if (was_cut_short)
      report.gpus.back().fault =
          fmt::format("its driver failed{}. Check whether another process has filled it", complaint);
  }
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
