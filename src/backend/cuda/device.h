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

// Each end is in one buffer: of the device's VRAM, an enabled peer's, or any device's pinned or mapped RAM.
// At least one end is in VRAM.
struct Copy {
  std::byte* to;
  const std::byte* from;
  uint64_t bytes;
};

// How one GPU reaches another's VRAM, from the slowest up.
enum class PeerLink : uint32_t { none, pcie, nvlink };

struct Properties {
  std::string name;
  std::string pci_address;
  uint32_t generation = 0;  // Its compute capability, times ten.
  uint32_t multiprocessors = 0;
  double vram_bytes_per_second = 0;  // 0 if it is not known.
  // Whether a kernel of a graph can start while the one before it still runs.
  bool can_overlap_launches = false;
  std::vector<PeerLink> peers;  // By device number.
};

struct Memory {
  uint64_t free_bytes = 0;
  uint64_t total_bytes = 0;
};

enum class Stream : uint32_t { compute, copy };

// A point in a stream. It lasts as long as the device that made it.
struct Event {
  void* handle = nullptr;
};

// A step of a graph follows the last one in the same stream, and the earlier steps in `after`.
struct GraphNode {
  Launch launch;
  Stream stream = Stream::compute;
  std::vector<uint32_t> after;  // By index.
};

// One GPU with two streams. Each does its work in the order given, and may not have begun when a call
// returns. Every call may throw DeviceError, and only the device that has failed is sure to. Each device is
// for one thread at a time.
class Device {
 public:
  using GraphId = uint32_t;
  static constexpr uint32_t kMarks = 5;

  // Waits for every device's work, and frees all that it made.
  virtual ~Device() = default;

  [[nodiscard]] virtual Memory memory() = 0;
  // Each may be called once. Buffers start on kAlignmentBytes, and hold anything.
  virtual std::vector<std::byte*> allocate(std::span<const uint64_t> sizes) = 0;
  virtual std::span<std::byte> allocate_pinned(uint64_t bytes) = 0;
  // Pinned RAM that the host and every device's kernels use at one address. It is resident from the start, in
  // whole pages, and holds anything. May be called many times. Empty if the system refuses to pin it.
  virtual std::span<std::byte> allocate_mapped(uint64_t bytes) = 0;

  // Lets this device's kernels and copies use the VRAM of `peer`, but not the reverse. False if they cannot.
  virtual bool enable_peer(Device& peer) = 0;
  // Times uploads, in memory that it then frees. Empty if there is none, or no real link.
  [[nodiscard]] virtual std::optional<double> measure_link_bytes_per_second() = 0;

  virtual void clear(std::byte* device, uint64_t bytes) = 0;
  virtual void copy(Stream stream, const Copy& copy) = 0;
  virtual void launch(Stream stream, const Launch& launch) = 0;
  void upload(std::byte* device, const std::byte* pinned, uint64_t bytes) {
    copy(Stream::compute, {device, pinned, bytes});
  }
  void download(std::byte* pinned, const std::byte* device, uint64_t bytes) {
    copy(Stream::compute, {pinned, device, bytes});
  }
  void launch(const Launch& work) { launch(Stream::compute, work); }

  // With `overlaps`, a launch with nothing in `after` may start before the launch that it follows has ended.
  virtual GraphId record(std::span<const GraphNode> nodes, bool overlaps) = 0;
  GraphId record(std::span<const Launch> launches, bool overlaps) {
    std::vector<GraphNode> nodes;
    nodes.reserve(launches.size());
    for (const Launch& work : launches) nodes.push_back({work, Stream::compute, {}});
    return record(nodes, overlaps);
  }
  // The whole graph is one piece of work in this device's compute stream, whichever streams its nodes name.
  virtual void replay(GraphId graph) = 0;
  virtual void forget_graphs() = 0;

  // Allocates, so it is for start-up.
  virtual Event make_event() = 0;
  // Moves one of this device's events to the end of the work given so far.
  virtual void signal(Stream stream, Event event) = 0;
  // These take any device's event, where it stands at the call. One that was never signalled has happened.
  virtual void wait(Stream stream, Event event) = 0;
  virtual void wait(Event event) = 0;

  // Ready-made events of the compute stream, for the host to wait for.
  void set_mark(uint32_t mark) { signal(Stream::compute, marks_.at(mark)); }
  void wait(uint32_t mark) { wait(marks_.at(mark)); }

 protected:
  void make_marks() {
    for (Event& mark : marks_) mark = make_event();
  }

 private:
  std::array<Event, kMarks> marks_;
};

// What SNUG_CUDA_PEERS says, if it is set: the emulator's link, and the best that real GPUs may use. Refuses
// a value that is not valid.
std::optional<PeerLink> peer_link_setting();
// How many GPUs the first real one stands in for, by SNUG_CUDA_STAND_IN, or 0. Refuses likewise.
uint32_t stand_in_count();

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
