// Giving streams their work, at once or as a graph.

#include "backend/cuda/nvidia/runtime.h"

namespace snug::cuda::nvidia {
namespace {

// While streams are being captured, an event only stands for the edges that its waits become.
class Edges {
 public:
  cudaEvent_t from(Lane lane) {
    cudaStream_t stream = lane.chosen();
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    events_.emplace_back(event, cudaEventDestroy);
    check(cudaEventRecord(event, stream));
    return event;
  }
  static void lead(cudaEvent_t event, Lane to) { check(cudaStreamWaitEvent(to.chosen(), event, 0)); }

 private:
  std::vector<std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>> events_;
};

// A stream joins the capture by waiting for an event in it, and must in the end be waited for by the origin.
void enqueue_nodes(Lane origin, std::span<const GraphNode> nodes, std::span<const Lane> lanes, bool overlaps,
                   Edges& edges) {
  struct Branch {
    Lane lane;
    bool ends_with_launch = false;
  };
  std::vector<Branch> branches = {{origin}};
  const auto branch_of = [&](Lane lane) {
    return std::ranges::find_if(branches, [&](const Branch& own) { return own.lane.stream == lane.stream; });
  };
  std::vector<bool> is_awaited(nodes.size());
  for (size_t index = 0; index < nodes.size(); ++index) {
    for (const uint32_t earlier : nodes[index].after) {
      if (lanes[earlier].stream != lanes[index].stream) is_awaited[earlier] = true;
    }
    if (branch_of(lanes[index]) != branches.end()) continue;
    branches.push_back({lanes[index]});
    Edges::lead(edges.from(origin), lanes[index]);
  }

  std::vector<cudaEvent_t> ends(nodes.size());
  for (size_t index = 0; index < nodes.size(); ++index) {
    const GraphNode& node = nodes[index];
    Branch& branch = *branch_of(lanes[index]);
    for (const uint32_t earlier : node.after) {
      if (lanes[earlier].stream != branch.lane.stream) Edges::lead(ends[earlier], branch.lane);
    }
    const auto* const launch = std::get_if<Launch>(&node.work);
    if (launch != nullptr) {
      branch.lane.enqueue(*launch, overlaps && branch.ends_with_launch && node.after.empty());
    } else {
      branch.lane.enqueue(std::get<Copy>(node.work));
    }
    branch.ends_with_launch = launch != nullptr;
    if (is_awaited[index]) ends[index] = edges.from(branch.lane);
  }
  for (const Branch& branch : std::span(branches).subspan(1)) Edges::lead(edges.from(branch.lane), origin);
}

}  // namespace

void Lane::make_room_for(const KernelEntry& kernel) const {
  check(cudaSetDevice(gpu));
  check(cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(kernel.shared_bytes)));
}

void Lane::enqueue(const Launch& launch, bool overlaps) const {
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = {launch.grid[0], launch.grid[1], 1};
  config.blockDim = {launch.kernel.threads, 1, 1};
  config.dynamicSmemBytes = launch.kernel.shared_bytes;
  config.stream = chosen();
  config.attrs = &overlap;
  config.numAttrs = overlaps ? 1 : 0;
  void* arguments = const_cast<std::byte*>(launch.arguments.data());
  check(cudaLaunchKernelExC(&config, launch.kernel.function, &arguments));
}

void Lane::enqueue(const Copy& copy) const {
  check(cudaMemcpyAsync(copy.to, copy.from, copy.bytes, cudaMemcpyDefault, chosen()));
}

cudaGraphExec_t capture_graph(Lane origin, std::span<const GraphNode> nodes, std::span<const Lane> lanes,
                              bool overlaps) {
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (const auto* const launch = std::get_if<Launch>(&nodes[index].work))
      lanes[index].make_room_for(launch->kernel);
  }
  Edges edges;
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(origin.chosen(), cudaStreamCaptureModeThreadLocal));
  try {
    enqueue_nodes(origin, nodes, lanes, overlaps, edges);
  } catch (const DeviceError&) {
    if (succeeds(cudaStreamEndCapture(origin.stream, &graph))) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(origin.chosen(), &graph));
  cudaGraphExec_t ready = nullptr;
  const cudaError_t status = cudaGraphInstantiate(&ready, graph, 0);
  cudaGraphDestroy(graph);
  check(status);
  return ready;
}

}  // namespace snug::cuda::nvidia
