// The processor's form of the operations that read only a few of many rows: keys, or a table's.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/executor.h"
#include "backend/cpu/sparse_attention.h"
#include "backend/cpu/tile_view.h"

namespace snug::cpu {
namespace {

// Of the `count` tokens up to the segment's token `index`.
uint64_t hash_ngram(const LookupNgrams& action, const Segment& segment, size_t index, size_t count) {
  const std::span<const TokenId> earlier = segment.earlier_tokens;
  uint64_t hash = 0;
  bool has_ended = false;
  for (size_t back = 0; back < count; ++back) {
    has_ended = has_ended || back > index + earlier.size();
    const uint64_t token = has_ended       ? action.separator
                           : back <= index ? segment.tokens[index - back]
                                           : earlier[earlier.size() + index - back];
    has_ended = has_ended || (back > 0 && token == action.separator);
    hash ^= token * action.multipliers[back];
  }
  return hash;
}

}  // namespace

SparseLayer Executor::sparse_layer(StateSlot slot) const {
  return caches_[slot.kind]->sparse_layer({slot.kind, cache_layers_[slot.kind][slot.layer]});
}

void Executor::run(const Compress& action, const Operation& /*operation*/) {
  const CompressInputs inputs{sparse_layer(action.recent),
                              action.biases ? weights_.vector(*action.biases) : nullptr,
                              action.norm ? weights_.vector(*action.norm) : nullptr,
                              action.rope ? &model_.ropes[*action.rope] : nullptr};
  compress(device_, action, inputs, sparse_layer(action.state), segments_);
}

void Executor::run(const ChooseKeys& action, const Operation& operation) {
  choose_keys(device_, sparse_layer(action.state), segments_, rows_of(operation.inputs[0]),
              operation.inputs.size() > 1 ? rows_of(operation.inputs[1]) : Rows{}, rows_of(operation.output));
}

void Executor::run(const AttendSparsely& action, const Operation& operation) {
  const SparseInputs inputs{
      sparse_layer(action.state), action.window ? std::optional(sparse_layer(*action.window)) : std::nullopt,
      action.sinks ? weights_.vector(*action.sinks) : nullptr, rows_of(operation.inputs[0]),
      operation.inputs.size() > 1 ? rows_of(operation.inputs[1]) : Rows{}};
  attend_sparsely(device_, action, inputs, segments_, rows_of(operation.output));
}

void Executor::run(const LookupNgrams& action, const Operation& operation) {
  const Rows out = rows_of(operation.output);
  const Weight& first_shard = model_.weights[action.shards[0]];
  size_t row = 0;
  for (const Segment& segment : segments_) {
    for (size_t index = 0; index < segment.tokens.size(); ++index, ++row) {
      float* to = out[row];
      for (const LookupNgrams::Head& head : action.heads) {
        const uint64_t line = head.first_row + hash_ngram(action, segment, index, head.tokens) % head.rows;
        const WeightId shard = action.shards[line / first_shard.outputs];
        const Tile tile = weights_.line(shard, static_cast<uint32_t>(line % first_shard.outputs));
        TileView(model_.weights[shard], tile).read_row(to);
        to += first_shard.inputs;
      }
    }
  }
}

void Executor::run(const RootOfDot& action, const Operation& operation) {
  const Rows x = rows_of(operation.inputs[0]);
  const Rows y = rows_of(operation.inputs[1]);
  const Rows out = rows_of(operation.output);
  const size_t width = x.width / out.width;
  device_.for_each_row(x.count, 4 * x.width, [&](size_t row) {
    for (size_t head = 0; head < out.width; ++head) {
      const float* const from = x[row] + head * width;
      const float dot = action.scale * std::inner_product(from, from + width, y[row] + head * width, 0.0F);
      out[row][head] = dot == 0 ? 0 : std::copysign(std::sqrt(std::max(std::abs(dot), 1e-6F)), dot);
    }
  });
}

}  // namespace snug::cpu
