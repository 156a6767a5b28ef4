// Attention over a token's own list of keys. In a pass of few rows the list's spans are shared out across the
// GPU and merged afterwards, and otherwise a block goes through them in turn. Both do the same arithmetic.

#include "backend/cuda/kernels/softmax.h"
#include "backend/cuda/kernels/sparse_cache.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kMergeThreads = 256;
// A warp mixes values in strips of 32 columns.
constexpr int kStrips = kSparsePieceColumns / kSpanThreads;

// The keys of one row: those of the window, those that were chosen, and the tail.
class KeyList {
 public:
  // It is empty for a row beyond the pass. It reads nothing that an earlier kernel writes.
  SNUG_DEVICE KeyList(const SparseAttentionArguments& in, uint32_t row) : in_(in), row_(row) {
    if (row >= in.pass->rows) return;
    position_ = in.pass->row_infos[row].position;
    const uint32_t end = end_of_keys_seen(in.cache, position_);
    if (in.window.heads > 0) in_window_ = position_ + 1 - first_key_seen(in.window, position_);
    chosen_ = in.choices.data != nullptr ? smaller(in.choice_count, end / in.run) * in.run
                                         : end - first_key_seen(in.cache, position_);
    count_ = in_window_ + chosen_ + (in.sees_tail != 0 ? end % in.run : 0);
  }

  [[nodiscard]] SNUG_DEVICE uint32_t count() const { return count_; }
  [[nodiscard]] SNUG_DEVICE uint32_t spans() const { return (count_ + kSpanKeys - 1) / kSpanKeys; }

  // Null if there is no such key.
  [[nodiscard]] SNUG_DEVICE Cell cell(uint32_t index, uint32_t head, bool of_values) const {
    if (index >= count_) return nullptr;
    const uint32_t sequence = in_.pass->row_infos[row_].sequence;
    if (index < in_window_)
      return cell_of(in_.pass, in_.window, sequence, head, of_values, position_ + 1 - in_window_ + index);
    index -= in_window_;
    const uint32_t whole_runs = end_of_keys_seen(in_.cache, position_) / in_.run;
    uint32_t number = first_key_seen(in_.cache, position_) + index;
    if (index >= chosen_) {
      number = whole_runs * in_.run + index - chosen_;
    } else if (in_.choices.data != nullptr) {
      const float choice = read(in_.choices, row_, index / in_.run);
      const bool is_seen = choice >= 0 && choice < static_cast<float>(whole_runs);
      if (!is_seen) return nullptr;
      number = static_cast<uint32_t>(choice) * in_.run + index % in_.run;
    }
    return cell_of(in_.pass, in_.cache, sequence, head, of_values, number);
  }

 private:
  const SparseAttentionArguments& in_;
  uint32_t row_;
  uint32_t position_ = 0, in_window_ = 0, chosen_ = 0, count_ = 0;
};

// In shared memory, after the queries.
struct SpanRoom {
  Cell keys[kSpanKeys], values[kSpanKeys];
  float shares[kTileHeads][kSpanKeys + 4];  // Scores at first.
  Weights weights[kTileHeads];
};

SNUG_DEVICE Weights first_weights(const SparseAttentionArguments& in, uint32_t head) {
  return in.sinks != nullptr ? Weights{in.sinks[head] * kLog2E, 1} : Weights{};
}

SNUG_DEVICE float* partial_of(const SparseAttentionArguments& in, uint32_t row, uint32_t span,
                              uint32_t head) {
  return in.partials + ((size_t{row} * in.split_spans + span) * in.cache.heads * in.group + head) *
                           (in.cache.value_width + 2);
}

// With no keys at all, zeros.
SNUG_DEVICE void write_result(const SparseAttentionArguments& in, uint32_t row, uint32_t head,
                              uint32_t column, float sum, Weights all) {
  write(in.out, row, head * in.cache.value_width + column,
        all.total == 0 ? 0 : sum * quick_divide(1, all.total));
}

// The softmax of the `count` keys in the room. The block waits for all its threads at the end.
template <CacheForm kForm>
SNUG_DEVICE void weigh(const HeadTile<kForm>& tile, float scale, uint32_t count, SpanRoom& room) {
  float products[2][4] = {};
  if (warp_number() * 16 < count) tile.multiply(room.keys + warp_number() * 16, products);
  SNUG_UNROLL
  for (int i = 0; i < 8; ++i) {
    const uint32_t key = warp_number() * 16 + i / 4 * 8 + lane_number() % 4 * 2 + i % 2;
    room.shares[lane_number() / 4 + i % 4 / 2 * 8][key] =
        room.keys[key] != nullptr ? products[i / 4][i % 4] * scale * kLog2E : -INFINITY;
  }
  sync_block();
  constexpr uint32_t kLanes = kSpanThreads / kTileHeads;
  float* const own = room.shares[thread_number() / kLanes] + thread_number() % kLanes;
  Weights weights;
  SNUG_UNROLL
  for (uint32_t key = 0; key < kSpanKeys; key += kLanes) weights.highest = fmaxf(weights.highest, own[key]);
  weights.highest = across_lanes<kLanes>(weights.highest, Highest());
  SNUG_UNROLL
  for (uint32_t key = 0; key < kSpanKeys; key += kLanes) {
    own[key] = power_of_two(own[key] - weights.highest);
    weights.total += own[key];
  }
  weights.total = across_lanes<kLanes>(weights.total, Sum());
  if (thread_number() % kLanes == 0) room.weights[thread_number() / kLanes] = weights;
  sync_block();
}

// Of a strip's sums, as mix() numbers them: a lane's first or second head, and the column.
constexpr int half_of(int index) { return index % 4 / 2; }
SNUG_DEVICE uint32_t column_of(int index) { return lane_number() % 4 * 8 + index % 2 * 4 + index / 4; }

// One strip of the span's weighted values. A lane loads four neighbouring columns, which go to four products.
template <CacheForm kForm>
SNUG_DEVICE void mix(const SpanRoom& room, uint32_t count, uint32_t width, uint32_t first_column,
                     float (&sums)[4][4]) {
  const uint32_t g = lane_number() / 4;
  if constexpr (kForm == CacheForm::f32) {
    SNUG_UNROLL_BY(1)
    for (uint32_t key = 0; key < count && first_column + column_of(0) < width; ++key) {
      const auto* const values = reinterpret_cast<const float*>(room.values[key]);
      if (values == nullptr) continue;
      SNUG_UNROLL
      for (int i = 0; i < 16; ++i)
        sums[i / 4][i % 4] = fmaf(room.shares[g + 8 * half_of(i)][key], values[first_column + column_of(i)],
                                  sums[i / 4][i % 4]);
    }
  } else {
    const uint32_t column = first_column + 4 * g;
    SNUG_UNROLL_BY(2)
    for (uint32_t first = 0; first < count; first += 16) {
      const uint32_t key = first + lane_number() % 4 * 4;
      Quad values[4];
      uint32_t shares[4];
      SNUG_UNROLL
      for (int i = 0; i < 4; ++i) {
        values[i] = load_quad<kForm>(column < width ? room.values[key + i] : nullptr, width, column);
        const float* const pair = &room.shares[g + i % 2 * 8][key + i / 2 * 2];
        shares[i] = to_f16_pair(pair[0], pair[1]);
      }
      SNUG_UNROLL
      for (int i = 0; i < 4; ++i)
        mma_f16(sums[i], shares, values[0].half(i) | values[1].half(i) << 16,
                values[2].half(i) | values[3].half(i) << 16);
    }
  }
}

template <CacheForm kForm>
SNUG_KERNEL(kSpanThreads, 1)
attend_sparsely(SNUG_ARGUMENTS SparseAttentionArguments in) {
  const bool is_split = in.split_spans != 0;
  const uint32_t row = is_split ? block_x() / in.split_spans : block_x();
  const uint32_t first_span = is_split ? block_x() % in.split_spans : 0;
  const KeyList list(in, row);
  if (!start_block(is_split ? first_span < list.spans() : row < in.pass->rows)) return;

  const uint32_t tiles = (in.group + kTileHeads - 1) / kTileHeads;
  const uint32_t cache_head = block_y() / tiles % in.cache.heads;
  const uint32_t first_head = cache_head * in.group + block_y() % tiles * kTileHeads;
  const uint32_t end_head = (cache_head + 1) * in.group;
  const uint32_t first_column = block_y() / tiles / in.cache.heads * kSparsePieceColumns + warp_number() * 32;
  const auto head_of = [&](int half) { return first_head + lane_number() / 4 + 8 * half; };
  const HeadTile<kForm> tile(address_of(in.queries, row, first_head * in.cache.width), end_head - first_head,
                             in.cache.width);
  SpanRoom& room = *reinterpret_cast<SpanRoom*>(shared_memory() + HeadTile<kForm>::kBytes);

  Weights all[2] = {first_weights(in, smaller(head_of(0), end_head - 1)),
                    first_weights(in, smaller(head_of(1), end_head - 1))};
  float totals[kStrips][16] = {};
  for (uint32_t span = first_span; span < (is_split ? first_span + 1 : list.spans()); ++span) {
    const uint32_t key = thread_number() % kSpanKeys;
    const bool of_values = thread_number() >= kSpanKeys;
    (of_values ? room.values : room.keys)[key] = list.cell(span * kSpanKeys + key, cache_head, of_values);
    sync_block();
    const uint32_t count = smaller(list.count() - span * kSpanKeys, kSpanKeys);
    weigh(tile, in.scale, count, room);
    const Weights own[2] = {room.weights[lane_number() / 4], room.weights[lane_number() / 4 + 8]};
    const Merge merges[2] = {{all[0], own[0]}, {all[1], own[1]}};
    SNUG_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      if (first_column + strip * kSpanThreads >= in.cache.value_width) break;
      float sums[4][4] = {};
      mix<kForm>(room, count, in.cache.width, first_column + strip * kSpanThreads, sums);
      SNUG_UNROLL
      for (int i = 0; i < 16; ++i)
        totals[strip][i] =
            is_split ? sums[i / 4][i % 4] : merges[half_of(i)](totals[strip][i], sums[i / 4][i % 4]);
    }
    SNUG_UNROLL
    for (int half = 0; half < 2; ++half) all[half] = is_split ? own[half] : all[half];
    sync_block();
  }

  SNUG_UNROLL
  for (int i = 0; i < kStrips * 16; ++i) {
    const uint32_t head = head_of(half_of(i));
    const uint32_t column = first_column + i / 16 * kSpanThreads + column_of(i % 16);
    if (head >= end_head || column >= in.cache.value_width) continue;
    if (!is_split) {
      write_result(in, row, head, column, totals[i / 16][i % 16], all[half_of(i)]);
      continue;
    }
    float* const partial = partial_of(in, row, first_span, head);
    partial[column] = totals[i / 16][i % 16];
    if (column != 0) continue;
    partial[in.cache.value_width] = all[half_of(i)].highest;
    partial[in.cache.value_width + 1] = all[half_of(i)].total;
  }
}

SNUG_KERNEL(kMergeThreads, 1) merge_sparse_spans(SNUG_ARGUMENTS SparseAttentionArguments in) {
  const uint32_t row = block_x();
  const uint32_t spans = KeyList(in, row).spans();
  if (!start_block(row < in.pass->rows)) return;
  const uint32_t width = in.cache.value_width;
  for (uint32_t column = thread_number(); column < width; column += kMergeThreads) {
    Weights all = first_weights(in, block_y());
    float sum = 0;
    SNUG_UNROLL_BY(8)
    for (uint32_t span = 0; span < spans; ++span) {
      const float* const partial = partial_of(in, row, span, block_y());
      sum = Merge(all, {partial[width], partial[width + 1]})(sum, partial[column]);
    }
    write_result(in, row, block_y(), column, sum, all);
  }
}

template <CacheForm kForm>
Kernel<SparseAttentionArguments> kernel_for() {
  return {attend_sparsely<kForm>, kSpanThreads, HeadTile<kForm>::kBytes + uint32_t{sizeof(SpanRoom)}};
}

}  // namespace

Kernel<SparseAttentionArguments> sparse_attention_kernel(CacheForm form) {
  if (form == CacheForm::f32) return kernel_for<CacheForm::f32>();
  return form == CacheForm::f16 ? kernel_for<CacheForm::f16>() : kernel_for<CacheForm::q8>();
}

Kernel<SparseAttentionArguments> sparse_merge_kernel() { return {merge_sparse_spans, kMergeThreads}; }

}  // namespace snug::cuda
