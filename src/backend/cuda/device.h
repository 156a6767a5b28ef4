#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "backend/cuda/kernels/kernels.h"

// All that the back end needs of a GPU. A program has one implementation: nvidia/ or emulator/.
namespace snug::cuda {

// In the driver's words.
struct DeviceError : std::runtime_error {
  explicit DeviceError(const std::string& message, bool lacks_memory = false)
      : std::runtime_error(message), is_out_of_memory(lacks_memory) {}
  bool is_out_of_memory;
};

struct Launch {
  template <typename Arguments>
  Launch(const Kernel<Arguments>& entry, uint64_t blocks_x, uint64_t blocks_y, const Arguments& values)
      : kernel(entry), grid{static_cast<uint32_t>(blocks_x), static_cast<uint32_t>(blocks_y)} {
    static_assert(sizeof(values) <= sizeof(arguments));
    std::memcpy(arguments.data(), &values, sizeof(values));
  }

  KernelEntry kernel;
  std::array<uint32_t, 2> grid;
  alignas(16) std::array<std::byte, 384> arguments{};
};

struct Properties {
  std::string name;
  std::string pci_address;
  uint32_t generation = 0;  // Its compute capability, times ten.
  uint32_t multiprocessors = 0;
  double vram_bytes_per_second = 0;  // 0 if it is not known.
  // Whether a kernel of a graph can start while the one before it still runs.
  bool can_overlap_launches = false;
};

struct Memory {
  uint64_t free_bytes = 0;
  uint64_t total_bytes = 0;
};

// One GPU with one stream: work is done in the order given, and may not have begun when a call returns. Every
// call may throw DeviceError. For one thread at a time.
class Device {
 public:
  using GraphId = uint32_t;
  static constexpr uint32_t kMarks = 5;

  // Waits for its work, and frees all that it made.
  virtual ~Device() = default;

  [[nodiscard]] virtual Memory memory() = 0;
  // Each may be called once. Buffers start on kAlignmentBytes, and hold anything.
  virtual std::vector<std::byte*> allocate(std::span<const uint64_t> sizes) = 0;
  virtual std::span<std::byte> allocate_pinned(uint64_t bytes) = 0;

  virtual void clear(std::byte* device, uint64_t bytes) = 0;
  virtual void upload(std::byte* device, const std::byte* pinned, uint64_t bytes) = 0;
  virtual void download(std::byte* pinned, const std::byte* device, uint64_t bytes) = 0;
  virtual void launch(const Launch& launch) = 0;

  virtual GraphId record(std::span<const Launch> launches, bool overlaps) = 0;
  virtual void replay(GraphId graph) = 0;
  virtual void forget_graphs() = 0;

  // wait() returns once all the work is done that came before that mark was last set.
  virtual void set_mark(uint32_t mark) = 0;
  virtual void wait(uint32_t mark) = 0;
};

bool is_emulated();
// Only an emulator heeds it: it then has a GPU of each size or, with none, one of 4 GiB.
void suggest_sizes(std::span<const uint64_t> sizes);
// Starts no context. Throws if there is no driver, or it is too old, saying what to do.
std::vector<Properties> list_devices();
// Of the whole GPU, without a context. Empty where the driver does not say.
std::optional<uint64_t> free_bytes_before_start(const Properties& device);
// Also throws if the program has no code for it.
std::unique_ptr<Device> open_device(size_t number);

}  // namespace snug::cuda
