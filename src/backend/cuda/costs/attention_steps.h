#pragma once

#include "backend/cuda/costs/buffers.h"
#include "backend/cuda/kernels/attention_kernels.h"

namespace snug::cuda {

// Heads, with what is still to be done to them.
struct Heads {
  View x;
  std::optional<Norm> norm;
  std::optional<RoPE> rope;
  HeadStream::Use use = HeadStream::Use::floats;
  BufferId out = 0;  // Unless they go to the cache.
};

struct HeadsStep {
  std::optional<StateSlot> state;
  uint32_t head_width = 0;
  std::vector<Heads> streams;
};

struct AttendStep {
  Attend action;
  BufferId queries;
  BufferId out;
};

using AttentionSteps = std::tuple<HeadsStep, AttendStep>;

void lower(Lowerer& lowerer, const RoPE& action);
void lower(Lowerer& lowerer, const KvWrite& action);
void lower(Lowerer& lowerer, const Attend& action);
// Whether it has left the norm to the step that rotates or caches its heads.
bool defer_norm(Lowerer& lowerer, const Norm& action);

// What the model needs of this family that it lacks, or nothing.
std::string why_not_attention(const ModelDescription& model);

}  // namespace snug::cuda
