// A slot's arithmetic does not depend on where it lies, and a row's experts are added in order of rank. So a
// row has the same bits whatever is beside it.

#include "backend/cuda/kernels/experts.h"
#include "backend/cuda/kernels/routing.h"
#include "backend/cuda/kernels/whole_rows.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kActivationThreads = 256;
constexpr uint32_t kHeadThreads = 64;

struct DispatchRoom {
  RoutingRoom routing;
  uint32_t counts[kMostExperts];  // Of the rows that chose each.
};

struct Total {
  SNUG_DEVICE uint32_t operator()(uint32_t a, uint32_t b) const { return a + b; }
};

SNUG_KERNEL(kRoutingThreads, 1) choose_experts(SNUG_ARGUMENTS DispatchArguments in) {
  const uint32_t row = block_x();
  if (!start_block(row < *in.routes.rows)) return;
  auto& room = *reinterpret_cast<RoutingRoom*>(shared_memory());
  route(in.routes, in.router, row, room);
  if (thread_number() < in.routes.chosen)
    in.routes.pairs[size_t{row} * in.routes.chosen + thread_number()] = room.pairs[thread_number()];
}

// How many runs of `size` rows the experts before `end` need. Each warp works it out for itself.
SNUG_DEVICE uint32_t runs_before(const uint32_t* counts, uint32_t end, uint32_t size) {
  uint32_t runs = 0;
  for (uint32_t expert = lane_number(); expert < end; expert += 32)
    runs += (counts[expert] + size - 1) / size;
  return across_lanes(runs, Total());
}

// Copies a row to its slots. Every block counts all the rows' choices for itself, which is quicker than a
// kernel that sorts them.
SNUG_KERNEL(kRoutingThreads, 1) dispatch(SNUG_ARGUMENTS DispatchArguments in) {
  const Routes& routes = in.routes;
  const uint32_t row = block_x();
  const uint32_t rows = *routes.rows;
  // In a pass of no rows, the list must still be emptied.
  if (!start_block(row < rows || row == 0)) return;
  auto& room = *reinterpret_cast<DispatchRoom*>(shared_memory());
  if (in.chooses != 0 && rows > 0) route(routes, in.router, row, room.routing);
  const RoutedPair* const pairs = in.chooses != 0 ? room.routing.pairs : routes.pairs;

  // The merits are no longer needed.
  auto* const earlier_counts = reinterpret_cast<uint32_t*>(room.routing.merits);
  share_out(routes.experts, [&](uint32_t expert) { room.counts[expert] = earlier_counts[expert] = 0; });
  sync_block();
  share_out(rows * routes.chosen, [&](uint32_t index) {
    const uint32_t expert = pairs[index].expert;
    if (expert == kNone) return;
    atomic_add(room.counts + expert, 1);
    if (index < row * routes.chosen) atomic_add(earlier_counts + expert, 1);
  });
  sync_block();
  const GroupList& list = in.list;
  if (row == 0 && block_y() == 0) {
    const uint32_t used = runs_before(room.counts, routes.experts, list.most_rows);
    share_out(list.count - used, [&](uint32_t index) { list.groups[used + index] = {}; });
  }
  if (rows == 0) return;

  const float* const x = in.x + size_t{row} * in.x_stride;
  const uint32_t end = row * routes.chosen + smaller((block_y() + 1) * in.ranks_each, routes.chosen);
  for (uint32_t index = row * routes.chosen + block_y() * in.ranks_each; index < end; ++index) {
    const uint32_t expert = pairs[index].expert;
    const float weight = pairs[index].weight;
    if (in.chooses != 0 && thread_number() == 0) routes.pairs[index] = {expert, weight};
    if (expert == kNone) continue;
    const uint32_t place = earlier_counts[expert];
    const uint32_t slot = 8 * runs_before(room.counts, expert, 8) + place;
    if (thread_number() == 0) routes.pairs[index].slot = slot;
    if (place % list.most_rows == 0) {
      const uint32_t group = runs_before(room.counts, expert, list.most_rows) + place / list.most_rows;
      if (thread_number() == 0)
        list.groups[group] = {expert, slot, smaller(room.counts[expert] - place, list.most_rows), slot};
    }
    const float factor = in.weighs_inputs != 0 ? weight : 1;
    write_row<kRoutingThreads>(in.out, slot, 0, in.width,
                               [&](uint32_t column) { return x[column] * factor; });
  }
}

SNUG_DEVICE float read(const Projection& projection, const RoutedPair& pair, uint32_t column) {
  const uint32_t at = column * projection.step;
  const float bias =
      projection.biases != nullptr ? projection.biases[size_t{pair.expert} * projection.bias_stride + at] : 0;
  return projection.data[size_t{pair.slot} * projection.stride + at] + bias;
}

SNUG_KERNEL(kActivationThreads, 1) activate_experts(SNUG_ARGUMENTS ExpertActivationArguments in) {
  const uint32_t row = block_x();
  if (!start_block(row < *in.routes.rows)) return;
  const RoutedPair pair = in.routes.pairs[size_t{row} * in.routes.chosen + block_y()];
  if (pair.expert == kNone) return;
  write_row<kActivationThreads>(in.out, pair.slot, 0, in.width, [&](uint32_t column) {
    const float gate = read(in.gate, pair, column);
    return in.up.data != nullptr ? activate(in.curve, gate, read(in.up, pair, column)) : gate;
  });
}

SNUG_KERNEL(kCombineColumns, 1) combine(SNUG_ARGUMENTS CombineArguments in) {
  constexpr uint32_t kAtOnce = 8;
  const uint32_t row = block_x();
  if (!start_block(row < *in.routes.rows)) return;
  const uint32_t column = block_y() * kCombineColumns + thread_number();
  if (column >= in.down.stride) return;
  const uint32_t chosen = in.routes.chosen;
  const RoutedPair* const own = in.routes.pairs + size_t{row} * chosen;
  const float addend = in.addend.data != nullptr ? read(in.addend, row, column) : 0;
  float sum = 0;
  for (uint32_t first = 0; first < chosen; first += kAtOnce) {
    // In stages, so that the reads of each are in flight together.
    RoutedPair pairs[kAtOnce];
    float values[kAtOnce];
    SNUG_UNROLL
    for (uint32_t i = 0; i < kAtOnce; ++i) pairs[i] = first + i < chosen ? own[first + i] : RoutedPair{kNone};
    SNUG_UNROLL
    for (uint32_t i = 0; i < kAtOnce; ++i)
      values[i] = pairs[i].expert != kNone ? read(in.down, pairs[i], column) : 0;
    SNUG_UNROLL
    for (uint32_t i = 0; i < kAtOnce; ++i) sum += values[i] * (in.weighs_outputs != 0 ? pairs[i].weight : 1);
  }
  write(in.out, row, column, sum + addend);
}

SNUG_KERNEL(kHeadThreads, 1) stage_heads(SNUG_ARGUMENTS StageHeadsArguments in) {
  const uint32_t row = block_x();
  const uint32_t head = block_y();
  const uint32_t rows = *in.rows;
  if (!start_block(row < rows || row == 0)) return;
  const GroupList& list = in.list;
  for (uint32_t index = thread_number(); row == 0 && index < list.count; index += kHeadThreads) {
    const uint32_t first = index * list.most_rows;
    list.groups[head * list.count + index] = {head, head * in.slots_each + first,
                                              smaller(rows - smaller(rows, first), list.most_rows), first};
  }
  if (rows == 0) return;
  write_row<kHeadThreads>(in.out, head * in.slots_each + row, 0, in.width,
                          [&](uint32_t column) { return read(in.x, row, head * in.width + column); });
}

}  // namespace

Kernel<DispatchArguments> choose_experts_kernel() {
  return {choose_experts, kRoutingThreads, sizeof(RoutingRoom)};
}
Kernel<DispatchArguments> dispatch_kernel() { return {dispatch, kRoutingThreads, sizeof(DispatchRoom)}; }
Kernel<ExpertActivationArguments> expert_activation_kernel() {
  return {activate_experts, kActivationThreads, kReductionBytes};
}
Kernel<CombineArguments> combine_kernel() { return {combine, kCombineColumns}; }
Kernel<StageHeadsArguments> stage_heads_kernel() { return {stage_heads, kHeadThreads, kReductionBytes}; }

}  // namespace snug::cuda
