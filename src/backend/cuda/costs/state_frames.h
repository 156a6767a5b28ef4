#pragma once

#include <utility>
#include <vector>

#include "plan/gpu_plan.h"

// How a GPU's state is shared between its VRAM and pinned RAM. See kernels/frames.h.
namespace snug::cuda {

// One kind of state, for the layers that one GPU has.
struct KindFrames {
  uint32_t layers = 0;
  uint32_t held_pages = 0;  // The most that sequences hold at once.
  uint32_t pages = 0;       // With those that are swapped out.
  // Frames. If there are more than pages, the rest are kept empty in VRAM, ahead of need.
  uint32_t in_vram = 0;
  uint32_t in_ram = 0;
  uint32_t gathered = 0;
  uint32_t arrays = 0;
  uint64_t array_bytes = 0;  // One array's part of a frame.
  // Aligned.
  uint64_t vram_layer_bytes = 0;
  uint64_t ram_layer_bytes = 0;

  [[nodiscard]] bool overflows() const { return held_pages > in_vram; }
};

class StateFrames {
 public:
  // As the plan says.
  StateFrames(const ModelDescription& model, const GpuPlan& plan, Site site);
  // As if it had chosen these instead. It is quick.
  StateFrames& divide(std::optional<uint32_t> vram_tokens, uint32_t swap_tokens);

  std::vector<KindFrames> kinds;
  uint64_t gather_bytes = 0;  // One buffer serves every kind and layer in turn.
  uint64_t vram_bytes = 0;    // With that.
  uint64_t ram_bytes = 0;     // With the tables that keep track of the frames.

 private:
  std::vector<std::pair<StateKind, CacheType>> layers_;  // One of each kind.
  uint32_t new_tokens_;                                  // The most in one pass, with a page begun by each.
};

// The least VRAM that a GPU's state needs: a few pages, or all of it if RAM cannot be pinned.
uint64_t least_state_bytes(const ModelDescription& model, const GpuPlan& plan, Site site);
// Keeps as much in VRAM as `vram_bytes` hold, but no less than that, and fills in the share's figures.
void place_state(const ModelDescription& model, Site site, uint64_t vram_bytes, GpuPlan& plan);
// See GpuCosts::add_swap().
void plan_swap(const ModelDescription& model, const GpuRequest& request, uint64_t spare_bytes, GpuPlan& plan);

}  // namespace snug::cuda
