#include "backend/cpu/sparse_attention.h"

#include <algorithm>
#include <array>
#include <limits>

#include "backend/cpu/tile_view.h"
#include "graph/scratch_layout.h"

namespace snug::cpu {
namespace {

using cpu_costs::kStepBytes;
using cpu_costs::kStripRows;

constexpr size_t kMostHeads = 64;
constexpr size_t kMostBlockKeys = 32;

// One token's softmax, for some heads that share their keys. Keys go through in blocks, in the order given,
// and both of a block's products are the kernel for matrices.
class GatheredAttention {
 public:
  // Wide keys come in smaller blocks, to leave room for queries.
  static size_t block_keys(const StateKind& kind) {
    return kind.head_width > 640 ? kMostBlockKeys / 2 : kMostBlockKeys;
  }

  // The most that fit in a workspace beside a block of keys and values.
  static size_t most_heads(const StateKind& kind) {
    const size_t row_floats = padded_width(kind.head_width) + padded_width(kind.value_width());
    const size_t room = cpu_costs::kThreadWorkspaceBytes / sizeof(float) - block_keys(kind) * row_floats;
    return std::min(kMostHeads, round_down(room / (row_floats + 2 * block_keys(kind)), kStripRows));
  }

  GatheredAttention(const Kernels& kernels, const SparseLayer& layer, float scale, const float* queries,
                    size_t heads, const float* sinks, std::byte* workspace)
      : kernels_(kernels),
        layer_(layer),
        scale_(scale),
        heads_(heads),
        block_keys_(block_keys(*layer.kind)),
        key_width_(layer.kind->head_width),
        padded_heads_(padded_width(heads)),
        padded_values_(padded_width(layer.kind->value_width())),
        queries_(reinterpret_cast<float*>(workspace)),
        sums_(queries_ + padded_heads_ * padded_width(key_width_)),
        keys_(sums_ + heads * padded_values_),
        values_(keys_ + block_keys_ * padded_width(key_width_)),
        products_(values_ + block_keys_ * padded_values_),
        weights_(products_ + block_keys_ * padded_heads_) {
    kernels.f32.pack_output_major({bytes_of(queries), key_width_ * sizeof(float), heads, key_width_},
                                  workspace, key_width_ * kStepBytes);
    std::fill_n(sums_, heads * padded_values_, 0.0F);
    for (size_t head = 0; head < heads; ++head) {
      softmax_[head] = sinks != nullptr ? RunningSoftmax{sinks[head], 1}
                                        : RunningSoftmax{-std::numeric_limits<float>::infinity(), 0};
    }
  }

  // The layer's keys from `first` up to `end`.
  void add(const SparseLayer& layer, const Segment& segment, size_t head, size_t first, size_t end) {
    for (size_t number = first; number < end; ++number) {
      const std::byte* const key = layer.key(segment, head, number);
      cells_[count_] = {key, key + layer.values_offset_bytes};
      if (++count_ == block_keys_) take_block();
    }
  }

  // With no keys at all, zeros.
  void finish(float* out) {
    if (count_ > 0) take_block();
    const size_t width = layer_.kind->value_width();
    for (size_t head = 0; head < heads_; ++head) {
      const float inverse = softmax_[head].total == 0 ? 0 : 1 / softmax_[head].total;
      for (size_t column = 0; column < width; ++column)
        out[head * width + column] = sums_[head * padded_values_ + column] * inverse;
    }
  }

 private:
  struct Cells {
    const std::byte* key;
    const std::byte* values;
  };

  static const std::byte* bytes_of(const float* floats) { return reinterpret_cast<const std::byte*>(floats); }

  void decode_block() {
    constexpr size_t kAhead = 2;
    for (size_t index = 0; index < count_; ++index) {
      // Chosen keys are scattered, so the processor cannot guess the next.
      const Cells& later = cells_[std::min(index + kAhead, count_ - 1)];
      for (size_t at = 0; at < layer_.cell_bytes; at += kStepBytes) {
        __builtin_prefetch(later.key + at);
        __builtin_prefetch(later.values + at);
      }
      kernels_.sparse.decode_cell(cells_[index].key, layer_.type, key_width_, key_width_, kStripRows,
                                  keys_ + index * padded_width(key_width_));
      kernels_.sparse.decode_cell(cells_[index].values, layer_.type, key_width_, padded_values_,
                                  block_keys_ * kStripRows, values_ + index * kStripRows);
    }
  }

  void take_block() {
    decode_block();
    kernels_.f32.multiply({bytes_of(queries_), key_width_ * kStepBytes, padded_heads_ / kStripRows,
                           key_width_, bytes_of(keys_), padded_width(key_width_) * sizeof(float), count_,
                           products_, padded_heads_, false});
    for (size_t head = 0; head < heads_; ++head) {
      float* const scores = weights_ + head * block_keys_;
      for (size_t key = 0; key < count_; ++key) scores[key] = products_[key * padded_heads_ + head] * scale_;
      kernels_.sparse.weigh(scores, count_, softmax_[head], sums_ + head * padded_values_, padded_values_);
    }
    kernels_.f32.multiply({bytes_of(values_), block_keys_ * kStepBytes, padded_values_ / kStripRows, count_,
                           bytes_of(weights_), block_keys_ * sizeof(float), heads_, sums_, padded_values_,
                           true});
    count_ = 0;
  }

  const Kernels& kernels_;
  const SparseLayer& layer_;
  const float scale_;
  const size_t heads_;
  const size_t block_keys_;
  const size_t key_width_;
  const size_t padded_heads_;
  const size_t padded_values_;
  float* const queries_;   // Strips of heads.
  float* const sums_;      // [head][column]
  float* const keys_;      // [key][column]
  float* const values_;    // Strips of columns.
  float* const products_;  // [key][head]
  float* const weights_;   // [head][key]
  std::array<RunningSoftmax, kMostHeads> softmax_{};
  std::array<Cells, kMostBlockKeys> cells_{};
  size_t count_ = 0;  // Of the block's keys so far.
};

}  // namespace

void attend_sparsely(Device& device, const AttendSparsely& action, const SparseInputs& inputs,
                     std::span<const Segment> segments, const Rows& out) {
  const SparseLayer& keys = inputs.keys;
  const StateKind& kind = *keys.kind;
  const size_t group = inputs.queries.width / kind.head_width / kind.heads;
  // Heads that go together decode each key once, but a few tokens must still keep every thread busy.
  const size_t wanted_parts = ceil_div(device.pool().thread_count(), out.count * kind.heads);
  const size_t fewest_parts = ceil_div(group, GatheredAttention::most_heads(kind));
  const size_t part_heads = padded_width(ceil_div(group, round_up(fewest_parts, wanted_parts)));
  const size_t parts = ceil_div(group, part_heads);

  device.pool().for_each(out.count * kind.heads * parts, [&](size_t item, size_t thread) {
    const size_t row = item / (kind.heads * parts);
    const size_t head = item / parts % kind.heads;
    const Range heads = piece(item % parts, part_heads, group);
    const size_t first_head = head * group + heads.first;
    const TokenPlace token = place_of_row(segments, row);
    GatheredAttention attention(
        device.kernels(), keys, action.scale, inputs.queries[row] + first_head * kind.head_width, heads.count,
        inputs.sinks != nullptr ? inputs.sinks + first_head : nullptr, device.workspace(thread));
    const auto add_all = [&](const SparseLayer& layer) {
      attention.add(layer, *token.segment, head, layer.kind->first_seen(token.position),
                    layer.end_seen(token.position));
    };
    if (inputs.window) add_all(*inputs.window);
    if (inputs.choices.data == nullptr) add_all(keys);
    const uint32_t end = keys.end_seen(token.position);
    const uint32_t whole_runs = end / action.run;
    for (const float number : std::span(inputs.choices[row], inputs.choices.width)) {
      const bool is_seen = number >= 0 && number < static_cast<float>(whole_runs);
      if (!is_seen) break;
      const size_t first = static_cast<size_t>(number) * action.run;
      attention.add(keys, *token.segment, head, first, first + action.run);
    }
    if (action.sees_tail) attention.add(keys, *token.segment, head, size_t{whole_runs} * action.run, end);
    attention.finish(out[row] + first_head * kind.value_width());
  });
}

}  // namespace snug::cpu
