#pragma once

#include "backend/cuda/kernels/frames.h"
#include "backend/cuda/kernels/kernels.h"

// The kernels that carry pages of state between RAM and VRAM. Either takes any number of blocks.
namespace snug::cuda {

// A frame in VRAM and one in RAM change their pages. One that holds nothing is not copied.
struct Exchange {
  uint32_t in_vram : kPlaceShift;
  uint32_t copies_in : 1;
  uint32_t copies_out : 1;
  uint32_t in_ram;
};

// As many as fit a launch's arguments, so that they need no buffer that would have to outlast the launch.
inline constexpr uint32_t kMostExchanges = 38;

struct ExchangeArguments {
  Frames vram, ram;  // Of the first layer.
  uint64_t vram_layer_bytes, ram_layer_bytes;
  uint32_t layers, arrays, array_bytes;
  uint32_t count;
  Exchange exchanges[kMostExchanges];  // No frame is in two.
};

// For AttentionWork::gathered.
struct GatherArguments {
  const PassHeader* pass;
  LayerFrames frames;
  uint32_t kind, arrays, array_bytes;
};

Kernel<ExchangeArguments> exchange_kernel(uint32_t array_bytes);
Kernel<GatherArguments> gather_kernel(uint32_t array_bytes);

}  // namespace snug::cuda
