#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/accelerator.h"
#include "plan/gpu_plan.h"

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
  // What the driver takes by being started, if that was measured. It counts as free.
  std::optional<uint64_t> context_bytes;
  std::optional<double> vram_bytes_per_second;  // At its peak.
  uint32_t generation = 0;                      // Its compute capability times ten, under snug's own kernels.
  std::optional<double> link_bytes_per_second;  // From pinned RAM, as measured.
  std::vector<double> peer_bytes_per_second;    // Nominal, by the driver's number. 0 without peer access.
};

struct DriverReport {
  std::vector<FoundGpu> gpus;
  uint64_t driver_bytes = 0;  // The RAM that it took to ask.
  std::string trouble;        // Why there may be more GPUs than these, and what to do about it.
  std::optional<GpuApi> api;
};

struct Search {
  bool asks_for_software = false;  // Vulkan lists a software device only if told to.
  std::function<bool(size_t number)> wants_test;
  // Runs known passes through a back end's kernels. Returns what went wrong, or nothing.
  std::function<std::string(const FoundGpu&)> self_test;
  std::span<const uint64_t> vram_bytes;  // The sizes that the user gave, which an emulator takes for its own.
};

// The way in to one back end for GPUs.
class Driver {
 public:
  struct Facts {
    GpuApi api = GpuApi::cuda;
    bool has_own_kernels = false;  // Otherwise they are ggml's.
    bool is_emulated = false;

    [[nodiscard]] std::string_view api_name() const { return api == GpuApi::cuda ? "CUDA" : "Vulkan"; }
  };

  virtual ~Driver() = default;

  [[nodiscard]] virtual Facts facts() const = 0;
  // Asks in a child process, so call it before any driver's make_accelerator().
  [[nodiscard]] virtual DriverReport find_gpus(const Search& search) const = 0;
  // Starts the driver, which takes RAM for good. Borrows the model. Takes none of the GPU's memory yet. Null
  // if the GPU does not start.
  [[nodiscard]] virtual std::unique_ptr<Accelerator> make_accelerator(const FoundGpu& gpu,
                                                                      const ModelDescription& model,
                                                                      const GpuPlan& plan,
                                                                      Site site) const = 0;
};

// Those that were built into the program, which adds them as it starts.
std::vector<const Driver*>& drivers();

}  // namespace snug::gpu
