// A real GPU, through the CUDA runtime. That is linked statically, and loads the driver on first use.

#include "backend/cuda/device.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include <utility>

#include "base/arithmetic.h"

namespace snug::cuda {
namespace {

constexpr int kMajor = CUDART_VERSION / 1000;
constexpr int kOldestDriver = kMajor == 12 ? 525 : 580;
// From this version on, graphs keep the edges that let launches overlap.
constexpr int kOverlappingVersion = 12030;

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Unless it is one that lasts, it must not be reported again.
  throw DeviceError(cudaGetErrorString(status), status == cudaErrorMemoryAllocation);
}

class NvidiaDevice final : public Device {
 public:
  explicit NvidiaDevice(int number) : number_(number) {}
  NvidiaDevice(const NvidiaDevice&) = delete;
  NvidiaDevice& operator=(const NvidiaDevice&) = delete;

  ~NvidiaDevice() override {
    if (stream_ == nullptr) return;
    cudaSetDevice(number_);
    cudaStreamSynchronize(stream_);
    for (cudaGraphExec_t graph : graphs_) cudaGraphExecDestroy(graph);
    for (cudaEvent_t mark : marks_) {
      if (mark != nullptr) cudaEventDestroy(mark);
    }
    cudaFree(memory_);
    cudaFreeHost(pinned_);
    cudaStreamDestroy(stream_);
    cudaGetLastError();
  }

  void start() {
    choose();
    cudaFuncAttributes attributes{};
    const cudaError_t status = cudaFuncGetAttributes(&attributes, begin_kernel().function);
    if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction)
      throw DeviceError("this snug has no kernels for its generation, so build again on this machine");
    check(status);
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    for (cudaEvent_t& mark : marks_) check(cudaEventCreateWithFlags(&mark, cudaEventDisableTiming));
  }

  Memory memory() override {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    choose();
    check(cudaMemGetInfo(&free_bytes, &total_bytes));
    return {free_bytes, total_bytes};
  }

  // As one block, since the driver rounds each up to 2 MiB.
  std::vector<std::byte*> allocate(std::span<const uint64_t> sizes) override {
    uint64_t bytes = 0;
    for (const uint64_t size : sizes) bytes += round_up(size, kAlignmentBytes);
    choose();
    check(cudaMalloc(&memory_, bytes));
    std::vector<std::byte*> buffers;
    auto* next = static_cast<std::byte*>(memory_);
    for (const uint64_t size : sizes)
      buffers.push_back(std::exchange(next, next + round_up(size, kAlignmentBytes)));
    return buffers;
  }

  std::span<std::byte> allocate_pinned(uint64_t bytes) override {
    choose();
    check(cudaHostAlloc(&pinned_, bytes, cudaHostAllocDefault));
    return {static_cast<std::byte*>(pinned_), bytes};
  }

  void clear(std::byte* device, uint64_t bytes) override {
    check(cudaMemsetAsync(device, 0, bytes, stream()));
  }
  void upload(std::byte* device, const std::byte* pinned, uint64_t bytes) override {
    check(cudaMemcpyAsync(device, pinned, bytes, cudaMemcpyHostToDevice, stream()));
  }
  void download(std::byte* pinned, const std::byte* device, uint64_t bytes) override {
    check(cudaMemcpyAsync(pinned, device, bytes, cudaMemcpyDeviceToHost, stream()));
  }
  void launch(const Launch& launch) override {
    choose();
    check(make_room_for(launch.kernel));
    check(enqueue(launch, false));
  }

  GraphId record(std::span<const Launch> launches, bool overlaps) override {
    choose();
    for (const Launch& launch : launches) check(make_room_for(launch.kernel));
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal));
    cudaError_t status = cudaSuccess;
    for (size_t index = 0; index < launches.size() && status == cudaSuccess; ++index)
      status = enqueue(launches[index], overlaps && index > 0);
    cudaGraph_t graph = nullptr;
    const cudaError_t ending = cudaStreamEndCapture(stream_, &graph);
    if (status == cudaSuccess) status = ending;
    cudaGraphExec_t ready = nullptr;
    if (status == cudaSuccess) status = cudaGraphInstantiate(&ready, graph, 0);
    if (graph != nullptr) cudaGraphDestroy(graph);
    check(status);
    graphs_.push_back(ready);
    check(cudaGraphUpload(ready, stream_));
    return static_cast<GraphId>(graphs_.size() - 1);
  }
  void replay(GraphId graph) override { check(cudaGraphLaunch(graphs_[graph], stream())); }
  void forget_graphs() override {
    check(cudaStreamSynchronize(stream()));
    for (; !graphs_.empty(); graphs_.pop_back()) cudaGraphExecDestroy(graphs_.back());
  }

  void set_mark(uint32_t mark) override { check(cudaEventRecord(marks_[mark], stream())); }
  void wait(uint32_t mark) override {
    choose();
    check(cudaEventSynchronize(marks_[mark]));
  }

 private:
  // The runtime's current device belongs to the calling thread.
  void choose() const { check(cudaSetDevice(number_)); }
  [[nodiscard]] cudaStream_t stream() const {
    choose();
    return stream_;
  }

  // More than 48 KiB must be asked for. This also loads the kernel, which capturing must not wait for.
  static cudaError_t make_room_for(const KernelEntry& kernel) {
    return cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                static_cast<int>(kernel.shared_bytes));
  }

  [[nodiscard]] cudaError_t enqueue(const Launch& launch, bool overlaps) const {
    cudaLaunchAttribute overlap{};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config{};
    config.gridDim = {launch.grid[0], launch.grid[1], 1};
    config.blockDim = {launch.kernel.threads, 1, 1};
    config.dynamicSmemBytes = launch.kernel.shared_bytes;
    config.stream = stream_;
    config.attrs = &overlap;
    config.numAttrs = overlaps ? 1 : 0;
    void* arguments = const_cast<std::byte*>(launch.arguments.data());
    return cudaLaunchKernelExC(&config, launch.kernel.function, &arguments);
  }

  int number_;
  cudaStream_t stream_ = nullptr;
  std::array<cudaEvent_t, kMarks> marks_{};
  std::vector<cudaGraphExec_t> graphs_;
  void* memory_ = nullptr;
  void* pinned_ = nullptr;
};

}  // namespace

bool is_emulated() { return false; }

void suggest_sizes(std::span<const uint64_t> /*sizes*/) {}

std::vector<Properties> list_devices() {
  int version = 0;
  if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0)
    throw DeviceError("NVIDIA's driver was not found. Check 'nvidia-smi'; in Docker, pass '--gpus all'");
  if (version / 1000 < kMajor) {
    throw DeviceError(fmt::format(
        "the driver is for CUDA {}.{}, and this snug needs CUDA {}. Update the driver to {} or later{}",
        version / 1000, version % 1000 / 10, kMajor, kOldestDriver,
        kMajor > 12 ? ", or build with CUDA 12" : ""));
  }
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    throw DeviceError(
        fmt::format("CUDA does not list it ({}). Check 'nvidia-smi'; in Docker, pass '--gpus all'",
                    cudaGetErrorString(status)));
  }
  std::vector<Properties> all;
  for (int number = 0; number < count; ++number) {
    cudaDeviceProp known{};
    check(cudaGetDeviceProperties(&known, number));
    int kilohertz = 0;
    check(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, number));
    all.push_back(
        {known.name,
         fmt::format("{:04x}:{:02x}:{:02x}.0", known.pciDomainID, known.pciBusID, known.pciDeviceID),
         static_cast<uint32_t>(10 * known.major + known.minor),
         static_cast<uint32_t>(known.multiProcessorCount), 2e3 * kilohertz * known.memoryBusWidth / 8,
         known.major >= 9 && version >= kOverlappingVersion});
  }
  return all;
}

// The management library comes with the driver, and has no context of its own.
std::optional<uint64_t> free_bytes_before_start(const Properties& device) {
  struct Report {
    unsigned long long total, free, used;
  };
  void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return std::nullopt;
  const auto start = reinterpret_cast<int (*)()>(dlsym(library, "nvmlInit_v2"));
  const auto find =
      reinterpret_cast<int (*)(const char*, void**)>(dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2"));
  const auto ask = reinterpret_cast<int (*)(void*, Report*)>(dlsym(library, "nvmlDeviceGetMemoryInfo"));
  void* handle = nullptr;
  Report report{};
  if (start == nullptr || find == nullptr || ask == nullptr || start() != 0 ||
      find(device.pci_address.c_str(), &handle) != 0 || ask(handle, &report) != 0)
    return std::nullopt;
  return report.free;
}

std::unique_ptr<Device> open_device(size_t number) {
  auto device = std::make_unique<NvidiaDevice>(static_cast<int>(number));
  device->start();
  return device;
}

}  // namespace snug::cuda
