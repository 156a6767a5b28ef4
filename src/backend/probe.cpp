#include "backend/probe.h"

#include <unistd.h>

#include <algorithm>

#include "base/child_process.h"
#include "base/json.h"
#include "base/string_util.h"
#include "hardware/machine.h"

namespace snug::gpu {
namespace {

void send(int descriptor, Json::Object members) {
  const std::string line = Json(std::move(members)).dump() + "\n";
  if (write(descriptor, line.data(), line.size()) < 0) _exit(1);
}

void read_end(const Json& step, FoundGpu& gpu) {
  gpu.kind = static_cast<GpuKind>(step["kind"].integer());
  gpu.total_bytes = step["total"].integer();
  gpu.free_bytes = std::min<uint64_t>(gpu.total_bytes, step["free"].integer());
  gpu.pci_address = step["address"].string();
  gpu.fault = step["fault"].string();
  if (step["context"].is_number()) gpu.context_bytes = step["context"].integer();
  if (step["bandwidth"].is_number()) gpu.vram_bytes_per_second = step["bandwidth"].number();
  gpu.generation = static_cast<uint32_t>(step["generation"].integer());
  if (step["link"].is_number()) gpu.link_bytes_per_second = step["link"].number();
  for (const Json& peer : step["peers"].array()) gpu.peer_bytes_per_second.push_back(peer.number());
}

// Adds what one child found. True if it ended in the middle of a GPU.
bool read_child(std::string_view output, DriverReport& report) {
  bool was_cut_short = false;
  report.trouble.clear();
  for (const std::string_view line : split(output.substr(0, output.rfind('\n') + 1), '\n')) {
    if (line.empty()) continue;
    const Json step = Json::parse(line, "the GPU probe");
    if (step["name"].is_string()) {
      report.gpus.push_back(
          {.name = step["name"].string(), .api = *report.api, .number = report.gpus.size()});
      was_cut_short = true;
    } else if (step["kind"].is_integer()) {
      read_end(step, report.gpus.back());
      report.driver_bytes = std::max<uint64_t>(report.driver_bytes, step["driver"].integer());
      was_cut_short = false;
    } else if (!step["complaint"].string().empty()) {
      report.trouble = step["complaint"].string();
    }
  }
  return was_cut_short;
}

}  // namespace

ProbeLog::ProbeLog(int descriptor) : descriptor_(descriptor), own_bytes_(resident_bytes()) {}

void ProbeLog::begin(std::string_view name) const { send(descriptor_, {{"name", std::string(name)}}); }

void ProbeLog::end(const FoundGpu& gpu) const {
  send(descriptor_,
       {{"kind", static_cast<int>(gpu.kind)},
        {"total", gpu.total_bytes},
        {"free", gpu.free_bytes},
        {"address", gpu.pci_address},
        {"fault", gpu.fault},
        {"context", gpu.context_bytes ? Json(*gpu.context_bytes) : Json()},
        {"bandwidth", gpu.vram_bytes_per_second ? Json(*gpu.vram_bytes_per_second) : Json()},
        {"generation", gpu.generation},
        {"link", gpu.link_bytes_per_second ? Json(*gpu.link_bytes_per_second) : Json()},
        {"peers", Json::Array(gpu.peer_bytes_per_second.begin(), gpu.peer_bytes_per_second.end())},
        {"driver", std::max(resident_bytes(), own_bytes_) - own_bytes_}});
}

void ProbeLog::complain(std::string_view words) const {
  send(descriptor_, {{"complaint", std::string(words)}});
}

DriverReport probe_in_child(GpuApi api, const std::function<void(size_t first, const ProbeLog& log)>& probe) {
  DriverReport report{.api = api};
  const auto ask = [&](int descriptor) {
    const ProbeLog log(descriptor);
    try {
      probe(report.gpus.size(), log);
    } catch (const std::runtime_error& error) {
      log.complain(error.what());
    }
  };
  while (read_child(output_of_child(ask), report)) {
    report.gpus.back().fault = fmt::format("its driver failed{}. Check whether another process has filled it",
                                           report.trouble.empty() ? "" : " (" + report.trouble + ")");
  }
  return report;
}

}  // namespace snug::gpu
