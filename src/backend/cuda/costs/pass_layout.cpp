#include "backend/cuda/costs/pass_layout.h"

#include <algorithm>
#include <bit>

#include "backend/cuda/costs/exchange_steps.h"
#include "backend/cuda/costs/expert_changes.h"
#include "backend/cuda/costs/sparse_room.h"
#include "backend/cuda/kernels/exchange.h"
#include "backend/cuda/kernels/recurrent_kernels.h"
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

uint32_t group_of(const ModelDescription& model, const Attend& action, const Operation& operation) {
  const StateKind& kind = model.states[action.state.kind];
  return operation.inputs[0].width / kind.head_width / kind.heads;
}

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
  const auto in_chain = static_cast<uint32_t>(model.shard ? 1 : plan.gpus.size());
  turns = std::clamp(in_chain, turns, kMostPassesUnderWay);
  for (size_t stage = 0; in_chain > 1 && !samples && stage + 1 < model.stages.size(); ++stage) {
    const uint64_t floats = uint64_t{limits.rows} * model.stages[stage].result().width;
    relay_bytes = std::max(relay_bytes, round_up(floats * sizeof(float), kAlignmentBytes));
  }
  const Constants numbers(model);
  rope_pairs = numbers.first_pairs.back();

  const std::vector<uint32_t> pool_pages = workload.state_pages(model, plan.pass_rows);
  attention.resize(model.states.size());
  for_each_action<Attend>(model, [&](const Attend& action, const Operation& operation) {
    attention[action.state.kind].group = group_of(model, action, operation);
  });
  bytes[inputs] = sizeof(PassHeader) + limits.rows * sizeof(RowInfo) +
                  limits.logit_rows * (sizeof(uint32_t) + sizeof(RowQuery)) + 4 * kListBytes;
  for (size_t index = 0; index < model.states.size(); ++index) {
    const StateKind& kind = model.states[index];
    if (kind.is_recurrent()) {
      bytes[inputs] += sequences * sizeof(RecurrentSegment) + kListBytes;
      continue;
    }
    AttentionLayout& own = attention[index];
    if (kind.latent_width > 0 && model.cache_type(kind) != CacheType::f32)
      own = {own.group, true, kLatentSpanCells, kLatentQueries, kLatentQueries};
    const uint64_t cells = kind.is_of_tower() ? workload.tokens_of(model, kind) : workload.context_tokens;
    // Enough for the few rows of the longest sequence, and for one row of each of a crowd.
    const uint64_t spans = ceil_div(cells, own.span_cells) + 1;
    const uint64_t crowd_slots = std::min<uint64_t>(
        spans * sequences, ceil_div(workload.pool_tokens.value_or(UINT32_MAX), own.span_cells) + sequences);
    own.split_slots =
        std::max(std::min(limits.rows, kAlwaysSplitRows) * spans, kind.is_of_tower() ? 0 : crowd_slots);
    bytes[partials] = std::max(
        bytes[partials], own.split_slots * own.group * kind.heads * (kind.value_width() + 2) * sizeof(float));

    // A tower's segments are windows of one image, which may be as short as a row.
    const uint64_t segments = kind.is_of_tower() ? limits.rows : sequences;
    const uint64_t pages = kind.is_of_tower() ? ceil_div(cells, kPageCells) + 2 * segments
                                              : ceil_div(cells, kPageCells) * segments;
    const uint64_t items = own.split_slots * ceil_div(own.group, own.split_queries) + limits.rows +
                           ceil_div(uint64_t{limits.rows} * own.group, own.whole_queries) + segments;
    bytes[inputs] += items * sizeof(AttentionItem) + limits.rows * sizeof(Seen) + pages * sizeof(uint32_t) +
                     segments * (sizeof(Sight) + kListBytes) + 5 * kListBytes;
    bytes[inputs] += pool_pages[index] * sizeof(uint32_t) + kListBytes;  // Those that are gathered.
  }
  bytes[partials] = std::max(bytes[partials], sparse_room_bytes(model, plan));
  if (model.vision) bytes[features] = uint64_t{limits.rows} * model.vision->feature_width * sizeof(float);
  bytes[tokens] = limits.rows * sizeof(uint32_t);
  bytes[chosen] = limits.logit_rows * sizeof(uint32_t);
  bytes[rotations] = uint64_t{limits.rows} * rope_pairs * sizeof(Rotation);
  bytes[constants] = numbers.words.size() * sizeof(uint32_t);
  for_each_adapted_layer(model, [&](const AdaptedLayer& /*layer*/, const Operation& operation) {
    if (suits_gpus(operation.action)) bytes[changes] += model.adapters.size() * sizeof(RowChange);
  });
  bytes[changes] += expert_changes_from(model, 0) * sizeof(ExpertChange);
  bytes[flag] = sizeof(uint32_t);
  if (model.shard) bytes[team] = sizeof(TeamState);
  if (model.shard && plan.team.has_peer_access) bytes[inbox] = inbox_bytes(model, limits);
  if (samples) {
    const uint64_t late_bytes = sizeof(RowQuery) + round_up(model.vocabulary_size, 64) / 8 + kListBytes;
    // Queries that are answered late, all together, follow their pass's inputs.
    bytes[inputs] += sequences * (query_bytes(workload) + late_bytes) + sizeof(PassHeader) + 2 * kListBytes;
    bytes[late_inputs] = sizeof(PassHeader) + query_bytes(workload) + late_bytes + 2 * kListBytes;
    bytes[steered] = uint64_t{limits.logit_rows} * model.vocabulary_size * sizeof(float);
    bytes[results] = limits.logit_rows * sizeof(RowResult);
  }
  // It holds any line of a tensor, and any row of a value.
  uint64_t useful_bytes = 0;
  for (WeightId id = 0; id < model.weights.size(); ++id) {
    const Weight& weight = model.weights[id];
    if (weight.mixture) {
      // A layer's experts are alike, and there may be tens of thousands.
      const std::vector<Expert>& experts = model.mixtures[*weight.mixture].experts;
      if (id + 1 == experts[0].end_weight) id = experts.back().end_weight - 1;
    }
    // A companion is described as one row, but is sent by the lines of its matrix.
    if ((weight.adapter && weight.inputs == 1) || weight.role == WeightRole::companion) continue;
    bytes[transfer] =
        std::max<uint64_t>(bytes[transfer], std::max(weight.inputs, weight.outputs) * sizeof(float));
    useful_bytes = std::max(useful_bytes, weight.stored_bytes());
  }
  bytes[transfer] = std::max<uint64_t>(bytes[transfer], model.vocabulary_size * sizeof(float));
  bytes[transfer] = std::max(bytes[transfer], std::min(useful_bytes, kUsualTransferBytes));
  for (uint64_t& size : bytes) size = round_up(size, kAlignmentBytes);
}

}  // namespace snug::cuda
