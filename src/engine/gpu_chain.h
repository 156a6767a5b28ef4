#pragma once

#include <span>

#include "backend/accelerator.h"

namespace snug {

// If the program ends by going through GPUs once each, with every one reading only what the one before it
// wrote, has them hand those values on by themselves. Returns how many passes can then be under way at once,
// which is otherwise 1. `gpus` is by site.
uint32_t chain_gpus(const Program& program, std::span<gpu::Accelerator* const> gpus);

}  // namespace snug
