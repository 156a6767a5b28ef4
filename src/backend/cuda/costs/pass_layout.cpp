#include "backend/cuda/costs/pass_layout.h"

#include <algorithm>
#include <bit>

#include "backend/query.h"
#include "base/arithmetic.h"
#include "graph/adapters.h"

namespace snug::cuda {
namespace {

constexpr uint64_t kUsualTransferBytes = 2 * kMiB;
// Each list of a pass's inputs starts on this.
constexpr uint64_t kListBytes = 16;

uint64_t query_bytes(const Workload& workload) {
  return workload.context_tokens * sizeof(RowCount) + kMostBiases * sizeof(RowBias) +
         kMostBannedTokens * sizeof(TokenId) + 4 * kListBytes;
}

}  // namespace

Constants::Constants(const ModelDescription& model, const WeightSource* weights) : first_pairs{0} {
  const auto add = [&](float number) { words.push_back(std::bit_cast<uint32_t>(number)); };
  for (const Rope& rope : model.ropes) {
    for (size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
      for (const float number :
           {rope.frequencies[pair],
            (rope.long_frequencies.empty() ? rope.frequencies : rope.long_frequencies)[pair], rope.magnitude})
        add(number);
      words.push_back(rope.axes.empty() ? 0 : rope.axes[pair]);
    }
    first_pairs.push_back(first_pairs.back() + static_cast<uint32_t>(rope.frequencies.size()));
  }
  for (const PositionBias& bias : model.position_biases) {
    bias_starts.push_back(words.size());
    for (const float slope : bias.slopes) add(slope);
    for (size_t index = 0; bias.table && index < model.weights[*bias.table].inputs; ++index)
      add(weights != nullptr ? weights->vector(*bias.table)[index] : 0);
    bucket_starts.push_back(words.size());
    words.insert(words.end(), bias.buckets.begin(), bias.buckets.end());
  }
}

PassLayout::PassLayout(const ModelDescription& model, const GpuPlan& plan, bool samples) {
  const Workload& workload = plan.workload;
  limits = {plan.pass_rows, workload.all_logit_rows()};
  sequences = workload.concurrency;
  const Constants numbers(model);
  rope_pairs = numbers.first_pairs.back();

  uint64_t slot_floats = 0;
  for_each_action<Attend>(model, [&](const Attend& action, const Operation& operation) {
    const StateKind& kind = model.states[action.state.kind];
    const uint32_t heads = operation.output.width / kind.head_width;
    groups.at(action.state.kind) = heads / kind.heads;
    slot_floats = std::max(slot_floats, uint64_t{heads} * (kind.head_width + 2));
  });
  // Enough for the few rows of the longest sequence, and for one row of each of a crowd.
  const uint64_t spans = ceil_div(workload.context_tokens, kSpanCells) + 1;
  const uint64_t crowd_slots = std::min<uint64_t>(
      spans * sequences, ceil_div(workload.pool_tokens.value_or(UINT32_MAX), kSpanCells) + sequences);
  split_slots = std::max(std::min(limits.rows, kAlwaysSplitRows) * spans, crowd_slots);

  bytes[inputs] = sizeof(PassHeader) + limits.rows * sizeof(RowInfo) +
                  limits.logit_rows * (sizeof(uint32_t) + sizeof(RowQuery)) + 4 * kListBytes;
  for (size_t kind = 0; kind < model.states.size(); ++kind) {
    const uint64_t items = split_slots * ceil_div(groups[kind], kTileQueries) + limits.rows +
                           ceil_div(uint64_t{limits.rows} * groups[kind], kBlockQueries) + sequences;
    bytes[inputs] +=
        items * sizeof(AttentionItem) + 4 * kListBytes +
        sequences *
            (sizeof(Sight) + ceil_div(workload.context_tokens, kPageCells) * sizeof(uint32_t) + kListBytes);
  }
  bytes[tokens] = limits.rows * sizeof(uint32_t);
  bytes[chosen] = limits.logit_rows * sizeof(uint32_t);
  bytes[rotations] = uint64_t{limits.rows} * rope_pairs * sizeof(Rotation);
  bytes[constants] = numbers.words.size() * sizeof(uint32_t);
  bytes[partials] = split_slots * slot_floats * sizeof(float);
  for_each_adapted_layer(model, [&](const AdaptedLayer& /*layer*/, const Operation& operation) {
    if (suits_gpus(operation.action)) bytes[changes] += model.adapters.size() * sizeof(RowChange);
  });
  bytes[flag] = sizeof(uint32_t);
  if (samples) {
    bytes[inputs] += sequences * query_bytes(workload);
    bytes[late_inputs] = sizeof(PassHeader) + sizeof(RowQuery) + query_bytes(workload) +
                         round_up(model.vocabulary_size, 64) / 8 + 3 * kListBytes;
    bytes[steered] = uint64_t{limits.logit_rows} * model.vocabulary_size * sizeof(float);
    bytes[results] = limits.logit_rows * sizeof(RowResult);
  }
  // It holds any line of a tensor, and any row of a value.
  uint64_t useful_bytes = 0;
  for (const Weight& weight : model.weights) {
    if (weight.adapter && weight.inputs == 1) continue;
    bytes[transfer] =
        std::max<uint64_t>(bytes[transfer], std::max(weight.inputs, weight.outputs) * sizeof(float));
    useful_bytes = std::max(useful_bytes, weight.stored_bytes());
  }
  bytes[transfer] = std::max<uint64_t>(bytes[transfer], model.vocabulary_size * sizeof(float));
  bytes[transfer] = std::max(bytes[transfer], std::min(useful_bytes, kUsualTransferBytes));
  for (uint64_t& size : bytes) size = round_up(size, kAlignmentBytes);
}

}  // namespace snug::cuda
