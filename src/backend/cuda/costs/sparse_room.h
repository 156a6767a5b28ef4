#pragma once

#include "plan/gpu_plan.h"

// What the kernels of sparse attention keep between the launches of one step. It lies in
// PassLayout::partials.
namespace snug::cuda {

// A pass with more rows has enough of them to fill the GPU without sharing out their spans.
inline constexpr uint32_t kMostSparseSplitRows = 8;

// The indexer scores every key of a row, and so takes a long pass in lots.
struct RankRoom {
  RankRoom(const StateKind& kind, const GpuPlan& plan);

  uint32_t most_keys;
  uint32_t lot_rows;
};

// Of one row's list of keys. `choice_count` is 0 if it attends to all that it sees.
uint32_t most_sparse_spans(const ModelDescription& model, const GpuPlan& plan, const AttendSparsely& action,
                           uint32_t choice_count);

uint64_t sparse_room_bytes(const ModelDescription& model, const GpuPlan& plan);

}  // namespace snug::cuda
