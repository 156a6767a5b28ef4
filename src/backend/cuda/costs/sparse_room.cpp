#include "backend/cuda/costs/sparse_room.h"

#include <algorithm>

#include "backend/cuda/kernels/sparse_kernels.h"
#include "base/arithmetic.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kUsualRanks = 64 * kMiB / sizeof(uint32_t);
constexpr uint32_t kMostLotRows = 65535;  // A grid has no more blocks.

uint32_t most_keys_seen(const StateKind& kind, const GpuPlan& plan) {
  const uint32_t keys = plan.workload.context_tokens / kind.group_tokens;
  return kind.window > 0 ? std::min(kind.window, keys) : keys;
}

}  // namespace

RankRoom::RankRoom(const StateKind& kind, const GpuPlan& plan)
    : most_keys(std::max(plan.workload.context_tokens / kind.group_tokens, 1U)),
      lot_rows(std::max(std::min({kUsualRanks / most_keys, plan.pass_rows, kMostLotRows}), 1U)) {}

uint32_t most_sparse_spans(const ModelDescription& model, const GpuPlan& plan, const AttendSparsely& action,
                           uint32_t choice_count) {
  uint64_t keys = most_keys_seen(model.states[action.state.kind], plan);
  if (choice_count > 0) keys = std::min(keys, uint64_t{choice_count} * action.run);
  if (action.sees_tail) keys += action.run - 1;
  if (action.window) keys += most_keys_seen(model.states[action.window->kind], plan);
  return static_cast<uint32_t>(ceil_div(std::max<uint64_t>(keys, 1), kSpanKeys));
}

uint64_t sparse_room_bytes(const ModelDescription& model, const GpuPlan& plan) {
  uint64_t words = 0;
  for_each_action<ChooseKeys>(model, [&](const ChooseKeys& action, const Operation& operation) {
    const RankRoom room(model.states[action.state.kind], plan);
    if (room.most_keys > operation.output.width)
      words = std::max(words, uint64_t{room.most_keys} * room.lot_rows);
  });
  for_each_action<AttendSparsely>(model, [&](const AttendSparsely& action, const Operation& operation) {
    const uint32_t heads = operation.output.width / model.states[action.state.kind].value_width();
    const uint64_t spans =
        most_sparse_spans(model, plan, action, operation.inputs.size() > 1 ? operation.inputs[1].width : 0);
    words = std::max(
        words, std::min(plan.pass_rows, kMostSparseSplitRows) * spans * (operation.output.width + 2 * heads));
  });
  return words * sizeof(float);
}

}  // namespace snug::cuda
