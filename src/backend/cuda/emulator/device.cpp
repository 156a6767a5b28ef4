// A model of a GPU. Work is done as late as the waits allow, so a missing wait gives a wrong answer. Memory
// starts as NaNs, is closed to the host, and has gaps between buffers that AddressSanitizer watches.
//
// SNUG_CUDA_PATH gives its generation, SNUG_EMULATOR_SEED the order of blocks and threads, and
// SNUG_EMULATOR_FAULT one of: old_gpu, full, lost_blocks, or a number of graphs after which it fails.

#include "backend/cuda/device.h"

#include <sys/mman.h>

#include <mutex>
#include <numeric>
#include <utility>
#include <variant>

#include "backend/cuda/emulator/block.h"
#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/string_util.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) static_cast<void>(0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) static_cast<void>(0)
#endif

namespace snug::cuda {
namespace {

std::optional<uint64_t> number_in(const char* variable) {
  return parse_unsigned(environment_variable(variable).value_or(""));
}
bool has_fault(std::string_view name) { return environment_variable("SNUG_EMULATOR_FAULT") == name; }

uint32_t emulated_generation() {
  return has_fault("old_gpu") ? 70 : static_cast<uint32_t>(number_in("SNUG_CUDA_PATH").value_or(90));
}

// What all the devices share.
struct Machine {
  struct Gpu {
    uint64_t total_bytes;
    uint64_t used_bytes = 0;
  };

  std::mutex mutex;
  std::vector<Gpu> gpus = {{4 * kGiB}};
  std::minstd_rand random{static_cast<uint32_t>(number_in("SNUG_EMULATOR_SEED").value_or(1))};
  Block block{random};
  Block early_block{random};  // Of the next kernel.
};

Machine& machine() {
  static auto* const only = new Machine();
  return *only;
}

class EmulatedDevice final : public Device {
 public:
  explicit EmulatedDevice(size_t number) : number_(number) {}
  EmulatedDevice(const EmulatedDevice&) = delete;
  EmulatedDevice& operator=(const EmulatedDevice&) = delete;

  ~EmulatedDevice() override {
    if (mapping_.empty()) return;
    ASAN_UNPOISON_MEMORY_REGION(mapping_.data(), mapping_.size());
    munmap(mapping_.data(), mapping_.size());
    machine().gpus[number_].used_bytes -= counted_bytes_;
  }

  Memory memory() override {
    const Machine::Gpu& gpu = machine().gpus[number_];
    return {gpu.total_bytes - gpu.used_bytes, gpu.total_bytes};
  }

  std::vector<std::byte*> allocate(std::span<const uint64_t> sizes) override {
    SNUG_CHECK(mapping_.empty());
    uint64_t bytes = 0;
    for (const uint64_t size : sizes) bytes += round_up(size, kAlignmentBytes);
    const uint64_t mapped_bytes = bytes + (sizes.size() + 1) * kAlignmentBytes;
    void* const start = bytes > memory().free_bytes ? MAP_FAILED
                                                    : mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE,
                                                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw DeviceError("out of memory", true);
    machine().gpus[number_].used_bytes += counted_bytes_ = bytes;
    mapping_ = {static_cast<std::byte*>(start), mapped_bytes};
    madvise(start, mapped_bytes, MADV_HUGEPAGE);
    std::memset(start, 0xff, mapped_bytes);
    ASAN_POISON_MEMORY_REGION(start, mapped_bytes);
    std::vector<std::byte*> places;
    std::byte* next = mapping_.data() + kAlignmentBytes;
    for (const uint64_t size : sizes) {
      ASAN_UNPOISON_MEMORY_REGION(next, size);
      buffers_.emplace_back(next, size);
      places.push_back(std::exchange(next, next + round_up(size, kAlignmentBytes) + kAlignmentBytes));
    }
    protect(PROT_NONE);
    return places;
  }

  std::span<std::byte> allocate_pinned(uint64_t bytes) override {
    SNUG_CHECK(pinned_.empty());
    pinned_.assign(bytes, std::byte{0xff});
    return pinned_;
  }

  void clear(std::byte* device, uint64_t bytes) override {
    enqueue(Copy{in_buffer(device, bytes), nullptr, bytes});
  }
  void upload(std::byte* device, const std::byte* pinned, uint64_t bytes) override {
    enqueue(Copy{in_buffer(device, bytes), in_pinned(pinned, bytes), bytes});
  }
  void download(std::byte* pinned, const std::byte* device, uint64_t bytes) override {
    enqueue(Copy{in_pinned(pinned, bytes), in_buffer(device, bytes), bytes});
  }
  void launch(const Launch& launch) override { enqueue(checked(launch)); }

  GraphId record(std::span<const Launch> launches, bool overlaps) override {
    Graph& graph = graphs_.emplace_back(Graph{{}, overlaps});
    for (const Launch& launch : launches) graph.launches.push_back(checked(launch));
    return static_cast<GraphId>(graphs_.size() - 1);
  }
  void replay(GraphId graph) override { enqueue(graph); }
  void forget_graphs() override {
    work_until(done_ + queue_.size());
    graphs_.clear();
  }

  void set_mark(uint32_t mark) override { marks_.at(mark) = done_ + queue_.size(); }
  void wait(uint32_t mark) override { work_until(marks_.at(mark)); }

 private:
  struct Copy {
    std::byte* to;
    const std::byte* from;  // Null for zeros.
    uint64_t bytes;
  };

  struct Graph {
    std::vector<Launch> launches;
    bool overlaps;
  };

  using Work = std::variant<Copy, Launch, GraphId>;

  static bool holds(std::span<const std::byte> whole, const std::byte* part, uint64_t bytes) {
    return part >= whole.data() && part + bytes <= whole.data() + whole.size();
  }
  template <typename Byte>
  Byte* in_buffer(Byte* device, uint64_t bytes) const {
    SNUG_CHECK(std::ranges::any_of(
        buffers_, [&](std::span<const std::byte> buffer) { return holds(buffer, device, bytes); }));
    return device;
  }
  template <typename Byte>
  Byte* in_pinned(Byte* pinned, uint64_t bytes) const {
    SNUG_CHECK(holds(pinned_, pinned, bytes));
    return pinned;
  }

  [[nodiscard]] Launch checked(const Launch& launch) const {
    const uint64_t most_shared_bytes = (generation_ < 80 ? 64 : 99) * kKiB;
    if (launch.grid[0] == 0 || launch.grid[0] > INT32_MAX || launch.grid[1] == 0 || launch.grid[1] > 65535 ||
        launch.kernel.shared_bytes > most_shared_bytes)
      throw DeviceError("invalid configuration argument");
    return launch;
  }

  void throw_if_broken() const {
    if (graphs_left_ == 0) throw DeviceError("an illegal memory access was encountered");
  }
  void enqueue(const Work& work) {
    throw_if_broken();
    queue_.push_back(work);
  }
  void protect(int access) {
    SNUG_CHECK(mapping_.empty() || mprotect(mapping_.data(), mapping_.size(), access) == 0);
  }

  void work_until(uint64_t count) {
    if (count > done_) {
      const std::lock_guard lock(machine().mutex);
      const auto end = queue_.begin() + static_cast<ptrdiff_t>(count - done_);
      protect(PROT_READ | PROT_WRITE);
      for (auto work = queue_.begin(); work != end && graphs_left_ > 0; ++work)
        std::visit([&](const auto& own) { execute(own); }, *work);
      protect(PROT_NONE);
      queue_.erase(queue_.begin(), end);
      done_ = count;
    }
    throw_if_broken();
  }

  static void execute(const Copy& copy) {
    if (copy.from == nullptr) {
      std::memset(copy.to, 0, copy.bytes);
    } else {
      std::memcpy(copy.to, copy.from, copy.bytes);
    }
  }

  void execute(const Launch& launch) { run_blocks(launch, std::nullopt); }

  // Where launches overlap, one block of each kernel starts before the kernel in front of it.
  void execute(GraphId id) {
    if (--graphs_left_ == 0) return;
    const Graph& graph = graphs_[id];
    Block& early = machine().early_block;
    std::optional<uint32_t> started;
    for (size_t index = 0; index < graph.launches.size(); ++index) {
      const Launch& launch = graph.launches[index];
      if (started) early.finish();
      const bool has_waited = started && early.has_waited();
      const std::optional<uint32_t> skipped = std::exchange(started, std::nullopt);
      if (graph.overlaps && index + 1 < graph.launches.size()) {
        const Launch& next = graph.launches[index + 1];
        // Later blocks of the first number often have no work.
        started = machine().random() % next.grid[1] * next.grid[0];
        early.start(next, *started, generation_, true);
      }
      if (!run_blocks(launch, skipped) && !has_waited)
        kernel_fault("none of its blocks waits for the kernel before it");
    }
  }

  // Returns whether any waited for the previous kernel.
  bool run_blocks(const Launch& launch, std::optional<uint32_t> skipped) {
    Machine& all = machine();
    const uint64_t count = uint64_t{launch.grid[0]} * launch.grid[1];
    uint64_t stride = 2 + all.random() % count;
    while (std::gcd(stride, count) != 1) ++stride;
    bool has_waited = false;
    for (uint64_t index = 0, number = all.random() % count; index < count;
         ++index, number = (number + stride) % count) {
      if (number == skipped || (loses_blocks_ && number == 1)) continue;
      all.block.start(launch, static_cast<uint32_t>(number), generation_, false);
      has_waited = has_waited || all.block.has_waited();
    }
    return has_waited;
  }

  size_t number_;
  uint32_t generation_ = emulated_generation();
  bool loses_blocks_ = has_fault("lost_blocks");
  uint64_t graphs_left_ = number_in("SNUG_EMULATOR_FAULT").value_or(UINT64_MAX);
  std::span<std::byte> mapping_;
  uint64_t counted_bytes_ = 0;
  std::vector<std::span<std::byte>> buffers_;
  std::vector<std::byte> pinned_;
  std::vector<Graph> graphs_;
  std::vector<Work> queue_;
  uint64_t done_ = 0;
  std::array<uint64_t, kMarks> marks_{};
};

}  // namespace

bool is_emulated() { return true; }

void suggest_sizes(std::span<const uint64_t> sizes) {
  std::vector<Machine::Gpu>& gpus = machine().gpus;
  gpus.resize(std::max<size_t>(sizes.size(), 1));
  for (size_t number = 0; number < gpus.size(); ++number)
    gpus[number].total_bytes = sizes.empty() ? 4 * kGiB : sizes[number];
}

std::vector<Properties> list_devices() {
  const uint32_t generation = emulated_generation();
  return std::vector<Properties>(machine().gpus.size(),
                                 {fmt::format("Emulated GPU {}.{}", generation / 10, generation % 10), "",
                                  generation, 2, 0, generation >= 90});
}

std::optional<uint64_t> free_bytes_before_start(const Properties& /*device*/) { return std::nullopt; }

std::unique_ptr<Device> open_device(size_t number) {
  if (has_fault("full")) throw DeviceError("out of memory", true);
  return std::make_unique<EmulatedDevice>(number);
}

}  // namespace snug::cuda
