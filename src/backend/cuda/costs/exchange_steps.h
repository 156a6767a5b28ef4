#pragma once

#include "backend/cuda/costs/lowering.h"

namespace snug::cuda {

// Sends a member's part of a value to its team, and gathers the whole.
struct ExchangeStep {
  uint32_t cut = 0;
  View x;
  std::optional<BufferId> pairs;  // For the slots of experts.
  std::optional<View> addend;
  BufferId out = 0;
};

using ExchangeSteps = std::tuple<ExchangeStep>;

void lower(Lowerer& lowerer, const AllGather& action);
// From a member's columns of the inner values of that mixture, which are floats, to all of them in `format`.
BufferId gather_slots(Lowerer& lowerer, uint32_t index, BufferId own, BufferId pairs, Format format);

// Of a shard.
uint64_t inbox_bytes(const ModelDescription& model, RowLimits limits);

}  // namespace snug::cuda
