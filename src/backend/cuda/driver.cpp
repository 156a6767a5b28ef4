#include "backend/cuda/driver.h"

#include "backend/cuda/teammate.h"
#include "backend/probe.h"

namespace snug::cuda {
namespace {

// In the child. What the context takes is measured after the self-test, which has loaded the kernels.
void examine(const gpu::Search& search, const Properties& properties, gpu::FoundGpu& found) {
  if (properties.generation < kOldestGeneration) {
    found.fault =
        fmt::format("its compute capability is {}.{}, and snug's own kernels need 7.5. Set SNUG_BACKEND=ggml",
                    properties.generation / 10, properties.generation % 10);
    return;
  }
  const std::optional<uint64_t> free_before = free_bytes_before_start(properties);
  const std::unique_ptr<Device> device = open_device(found.number);
  if (search.self_test && search.wants_test(found.number)) {
    // An emulated GPU may be too small for it.
    suggest_sizes(std::vector<uint64_t>(found.number + 1, 4 * kGiB));
    found.fault = search.self_test(found);
    suggest_sizes(search.vram_bytes);
  }
  found.link_bytes_per_second = device->measure_link_bytes_per_second();
  for (const PeerLink link : properties.peers) {
    // Over PCIe a peer is about as far as the RAM. NVLink has been at least four times as fast as its day's
    // PCIe.
    const double pcie = found.link_bytes_per_second.value_or(GpuBudget().link_bytes_per_second);
    found.peer_bytes_per_second.push_back(link == PeerLink::none   ? 0
                                          : link == PeerLink::pcie ? pcie
                                                                   : 4 * pcie);
  }
  const Memory memory = device->memory();
  found.total_bytes = memory.total_bytes;
  found.free_bytes = memory.free_bytes;
  const std::optional<uint64_t> free_after = free_bytes_before_start(properties);
  // Another process may have freed memory meanwhile. The survey then makes its own guess.
  if (!free_before || !free_after || *free_before <= *free_after) return;
  found.context_bytes = std::min(*free_before - *free_after, memory.total_bytes - memory.free_bytes);
  found.free_bytes += *found.context_bytes;
}

class OwnDriver final : public gpu::Driver {
 public:
  [[nodiscard]] Facts facts() const override { return {GpuApi::cuda, true, is_emulated()}; }

  [[nodiscard]] gpu::DriverReport find_gpus(const gpu::Search& search) const override {
    // A wrong setting is the user's to mend, and no fault of a GPU.
    static_cast<void>(Tuning({}));
    peer_link_setting();
    stand_in_count();
    suggest_sizes(search.vram_bytes);
    gpu::DriverReport report = gpu::probe_in_child(GpuApi::cuda, [&](size_t first, const gpu::ProbeLog& log) {
      const std::vector<Properties> all = list_devices();
      for (size_t number = first; number < all.size(); ++number) {
        const Properties& properties = all[number];
        gpu::FoundGpu found{.name = properties.name,
                            .kind = is_emulated() ? GpuKind::software : GpuKind::discrete,
                            .pci_address = properties.pci_address,
                            .number = number,
                            .generation = properties.generation};
        if (properties.vram_bytes_per_second > 0)
          found.vram_bytes_per_second = properties.vram_bytes_per_second;
        log.begin(found.name);
        try {
          examine(search, properties, found);
        } catch (const DeviceError& error) {
          found.fault = error.is_out_of_memory ? "it has no room for CUDA to start. Check with 'nvidia-smi' "
                                                 "whether another process has filled it"
                                               : fmt::format("it does not start: {}", error.what());
        }
        log.end(found);
      }
    });
    if (report.trouble.empty())
      report.trouble = "CUDA does not list it. Check 'nvidia-smi'; in Docker, pass '--gpus all'";
    return report;
  }

  [[nodiscard]] std::unique_ptr<gpu::Accelerator> make_accelerator(const gpu::FoundGpu& gpu,
                                                                   const ModelDescription& model,
                                                                   const GpuPlan& plan,
                                                                   Site site) const override {
    try {
      const std::vector<Properties> all = list_devices();
      if (gpu.number >= all.size()) return nullptr;
      if (plan.team.is_used())
        return std::make_unique<Teammate>(open_device(gpu.number), all[gpu.number], gpu, model, plan, site);
      return std::make_unique<Executor>(open_device(gpu.number), all[gpu.number], gpu, model, plan, site);
    } catch (const DeviceError&) {
      return nullptr;
    }
  }
};

}  // namespace

const gpu::Driver& driver() {
  static const OwnDriver own;
  return own;
}

}  // namespace snug::cuda
