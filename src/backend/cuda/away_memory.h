#pragma once

#include <memory>

#include "backend/cuda/device.h"
#include "base/arena.h"

namespace snug::cuda {

struct Residence;

// The memory for a GPU's matrices that are not in VRAM. See costs/tiers.h.
struct AwayMemory {
  static constexpr size_t kMostPiecesAhead = 8;

  // Once the residence has its VRAM: takes RAM, and points the planes that are away at their places. Throws
  // gpu::PinningRefused.
  void allocate(Device& device, Residence& residence);

  std::span<std::byte> ring;  // In VRAM.
  Event ring_is_free;
  std::array<Event, kMostPiecesAhead> arrivals;
  std::unique_ptr<Arena> unpinned;
};

}  // namespace snug::cuda
