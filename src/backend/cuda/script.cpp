#include "backend/cuda/script.h"

#include <utility>

namespace snug::cuda {
namespace {

// A run may be cut into hundreds of pieces, and every graph takes memory from the driver. Fewer kernels than
// this are launched one by one.
constexpr size_t kFewestGraphNodes = 24;

}  // namespace

std::vector<uint32_t> Script::last_in(Stream stream) const {
  const std::vector<GraphNode>& nodes = pieces_.back().nodes;
  for (auto index = static_cast<uint32_t>(nodes.size()); index-- > 0;) {
    if (nodes[index].stream == stream) return {index};
  }
  return {};
}

void Script::add(const Launch& launch) {
  std::vector<uint32_t> after;
  if (std::exchange(joins_, false)) after = last_in(Stream::copy);
  pieces_.back().nodes.push_back({launch, Stream::compute, std::move(after)});
}

void Script::add_aside(const Launch& launch) {
  pieces_.back().nodes.push_back({launch, Stream::copy, last_in(Stream::compute)});
}

void Script::add_host_step(HostStep step) { pieces_.push_back({std::move(step), {}, {}}); }

Recording::Recording(Device& device, Script script, bool overlaps)
    : pieces_(std::move(script).pieces()), graphs_(pieces_.size()) {
  for (size_t index = 0; index < pieces_.size(); ++index) {
    std::vector<GraphNode>& nodes = pieces_[index].nodes;
    const bool branches = std::ranges::find(nodes, Stream::copy, &GraphNode::stream) != nodes.end();
    if (pieces_.size() == 1 || branches || nodes.size() >= kFewestGraphNodes)
      graphs_[index] = device.record(std::exchange(nodes, {}), overlaps);
    nodes.shrink_to_fit();
  }
}

void Recording::launch(Device& device, size_t piece) const {
  if (const std::optional<Device::GraphId> graph = graphs_[piece]) device.replay(*graph);
  for (const GraphNode& node : pieces_[piece].nodes) device.launch(node.launch);
}

void Recording::play(const HostContext& host) const {
  for (size_t index = 0; index < pieces_.size(); ++index) {
    if (pieces_[index].before) pieces_[index].before(host);
    launch(host.device, index);
  }
}

void Recording::rehearse(Device& device) const {
  for (size_t index = 0; index < pieces_.size(); ++index) {
    launch(device, index);
    for (const Launch& work : pieces_[index].rehearsed) device.launch(work);
  }
}

}  // namespace snug::cuda
