#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/device.h"

namespace snug::cuda {

class Courier;

struct HostContext {
  Device& device;
  Courier& courier;
  WeightSource& weights;
  const Pass& pass;
};

// Called in each pass, once the work before it has been queued. It may queue more, and wait for the GPU.
using HostStep = std::function<void(const HostContext&)>;

// A run's work in order: kernels, and the steps that the host must take between them.
class Script {
 public:
  struct Piece {
    HostStep before;  // Empty for the first.
    std::vector<GraphNode> nodes;
    std::vector<Launch> rehearsed;
  };

  void add(const Launch& launch);
  // On the copy stream, after all that has been added.
  void add_aside(const Launch& launch);
  // For a kernel that only a host step launches. The driver loads a kernel, into VRAM, when it first runs.
  void add_to_rehearsal(const Launch& launch) { pieces_.back().rehearsed.push_back(launch); }
  // The next launch waits for all that was added aside.
  void join() { joins_ = true; }
  // It follows all that was added aside, too.
  void add_host_step(HostStep step);

  [[nodiscard]] std::vector<Piece> pieces() && { return std::move(pieces_); }

 private:
  // Of the last piece: its last node in that stream, or none.
  [[nodiscard]] std::vector<uint32_t> last_in(Stream stream) const;

  std::vector<Piece> pieces_ = std::vector<Piece>(1);
  bool joins_ = false;
};

// A script that one device is ready to run, until it forgets its graphs.
class Recording {
 public:
  Recording(Device& device, Script script, bool overlaps);

  void play(const HostContext& host) const;
  // Without the host's steps, and so only for a pass of no rows.
  void rehearse(Device& device) const;

 private:
  void launch(Device& device, size_t piece) const;

  std::vector<Script::Piece> pieces_;                   // Those that are graphs keep no nodes.
  std::vector<std::optional<Device::GraphId>> graphs_;  // By piece.
};

}  // namespace snug::cuda
