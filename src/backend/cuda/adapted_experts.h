#pragma once

#include "backend/cuda/courier.h"
#include "backend/cuda/kernels/experts.h"
#include "backend/cuda/launcher.h"

// Adapters that change experts. Their matrices stay in VRAM as floats, wherever the experts lie.
namespace snug::cuda {

void load_expert_adapters(Courier& courier, const Residence& residence, WeightSource& source);

// Adds their products to the results of that step, which has just been launched.
void adapt_experts(Launcher& launcher, const GroupedProductStep& step, uint32_t index, const Routes& routes);

}  // namespace snug::cuda
