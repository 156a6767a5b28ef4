// What fills a sparse kind of state, and the indexer that chooses among its keys.

#include "backend/cuda/kernels/cache.h"
#include "backend/cuda/kernels/sparse_cache.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kCellThreads = 256;
constexpr uint32_t kChooseWarps = 16;
constexpr uint32_t kDigits = 256;

// For a whole block. It calls value(column) only within the width.
template <typename Value>
SNUG_DEVICE void write_cell(const SparseCache& cache, std::byte* cell, const Value& value) {
  for (uint32_t first = warp_number() * 32; first < cache.width; first += kCellThreads) {
    const uint32_t column = first + lane_number();
    const bool is_inside = column < cache.width;
    const float number = is_inside ? value(column) : 0;
    if (cache.form == CacheForm::q8) {
      const Q8Number rounded = round_to_q8(number);
      if (lane_number() == 0)
        *reinterpret_cast<uint16_t*>(cell + scale_offset(cache.width, column)) = rounded.scale;
      if (is_inside) cell[column] = rounded.code;
    } else if (is_inside && cache.form == CacheForm::f16) {
      reinterpret_cast<uint16_t*>(cell)[column] = to_finite_f16(number);
    } else if (is_inside) {
      reinterpret_cast<float*>(cell)[column] = number;
    }
  }
}

SNUG_DEVICE float read_cell(const SparseCache& cache, Cell cell, uint32_t column) {
  if (cache.form == CacheForm::f32) return reinterpret_cast<const float*>(cell)[column];
  if (cache.form == CacheForm::f16) return from_f16(reinterpret_cast<const uint16_t*>(cell)[column]);
  return (static_cast<float>(static_cast<uint8_t>(cell[column])) - 128) * scale_in(cell, cache.width, column);
}

SNUG_KERNEL(kCellThreads, 1) write_cells(SNUG_ARGUMENTS SparseWriteArguments in) {
  const uint32_t row = block_x();
  if (!start_block(row < in.pass->rows)) return;
  const RowInfo& info = in.pass->row_infos[row];
  const uint32_t head = block_y() / in.cache.arrays;
  const bool of_values = block_y() % in.cache.arrays != 0;
  write_cell(in.cache, cell_of(in.pass, in.cache, info.sequence, head, of_values, info.position),
             [&](uint32_t column) {
               return read(of_values ? in.values : in.keys, row, head * in.cache.width + column);
             });
}

// One column of the group that starts at `first`.
SNUG_DEVICE float pooled(const CompressArguments& in, uint32_t sequence, uint32_t first, uint32_t column) {
  const SparseCache& recent = in.recent;
  const uint32_t tokens = in.groups.group_tokens;
  const uint32_t start = recent.heads == 2 && first > 0 ? first - tokens : first;
  const auto head_at = [&](uint32_t position) { return position < first ? 0 : recent.heads - 1; };
  const auto number = [&](uint32_t position, bool of_values) {
    return read_cell(recent, cell_of(in.pass, recent, sequence, head_at(position), of_values, position),
                     column);
  };
  const auto gate = [&](uint32_t position) {
    const size_t line = position % tokens * recent.heads + head_at(position);
    return (recent.arrays == 2 ? number(position, true) : 0) +
           (in.biases != nullptr ? in.biases[line * recent.width + column] : 0);
  };
  float highest = -INFINITY;
  SNUG_UNROLL_BY(2)
  for (uint32_t position = start; position < first + tokens; ++position)
    highest = larger(highest, gate(position));
  float sum = 0;
  float total = 0;
  SNUG_UNROLL_BY(2)
  for (uint32_t position = start; position < first + tokens; ++position) {
    const float weight = expf(gate(position) - highest);
    total += weight;
    sum = fmaf(weight, number(position, false), sum);
  }
  return sum / total;
}

SNUG_KERNEL(kCellThreads, 1) compress(SNUG_ARGUMENTS CompressArguments in) {
  const uint32_t row = block_x();
  const uint32_t tokens = in.groups.group_tokens;
  if (!start_block(row < in.pass->rows && (in.pass->row_infos[row].position + 1) % tokens == 0)) return;
  const RowInfo& info = in.pass->row_infos[row];
  const uint32_t first = info.position + 1 - tokens;
  const uint32_t width = in.groups.width;
  auto* const key = reinterpret_cast<float*>(shared_memory() + kReductionBytes);
  float squares = 0;
  for (uint32_t column = thread_number(); column < width; column += kCellThreads) {
    key[column] = pooled(in, info.sequence, first, column);
    squares += key[column] * key[column];
  }
  const float factor =
      1 / sqrtf(across_block<kCellThreads>(squares, Sum()) / static_cast<float>(width) + in.epsilon);
  for (uint32_t column = thread_number(); column < width && in.norm_scale != nullptr; column += kCellThreads)
    key[column] = key[column] * factor * in.norm_scale[column];
  sync_block();
  for (uint32_t index = thread_number(); index < in.pair_count; index += kCellThreads) {
    const Rotation by = rotation_at(in.pairs[index], first, info.is_long != 0);
    float& one = key[in.first_rotated + (in.pairs_neighbours != 0 ? 2 * index : index)];
    float& other = (&one)[in.pairs_neighbours != 0 ? 1 : in.pair_count];
    const float turned = one * by.cosine - other * by.sine;
    other = other * by.cosine + one * by.sine;
    one = turned;
  }
  sync_block();
  write_cell(in.groups, cell_of(in.pass, in.groups, info.sequence, 0, false, first / tokens),
             [&](uint32_t column) { return key[column]; });
}

// 0 for a row beyond the pass.
SNUG_DEVICE uint32_t keys_seen_by(const ChooseKeysArguments& in, uint32_t row) {
  return row < in.pass->rows ? end_of_keys_seen(in.cache, in.pass->row_infos[row].position) : 0;
}

SNUG_DEVICE uint32_t rank_of(float score) {
  const uint32_t bits = score == 0 ? 0 : bits_of(score);
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000U;
}

template <CacheForm kForm>
SNUG_KERNEL(kSpanThreads, 1)
rank_keys(SNUG_ARGUMENTS ChooseKeysArguments in) {
  const uint32_t row = in.first_row + block_y();
  const uint32_t seen = keys_seen_by(in, row);
  if (!start_block(seen > in.count && block_x() * kSpanKeys < seen)) return;
  Cell* const keys = reinterpret_cast<Cell*>(shared_memory() + HeadTile<kForm>::kBytes) + warp_number() * 16;
  for (uint32_t span = block_x(); span * kSpanKeys < seen; span += grid_x()) {
    const uint32_t first = span * kSpanKeys + warp_number() * 16;
    if (const uint32_t number = first + lane_number(); lane_number() < 16)
      keys[lane_number()] =
          number < seen ? cell_of(in.pass, in.cache, in.pass->row_infos[row].sequence, 0, false, number)
                        : nullptr;
    float scores[4] = {};
    for (uint32_t first_head = 0; first_head < in.heads; first_head += kTileHeads) {
      const HeadTile<kForm> tile(address_of(in.queries, row, first_head * in.cache.width),
                                 in.heads - first_head, in.cache.width);
      sync_block();
      float products[2][4] = {};
      if (first < seen) tile.multiply(keys, products);
      SNUG_UNROLL
      for (int i = 0; i < 8; ++i) {
        const uint32_t head = first_head + lane_number() / 4 + i % 4 / 2 * 8;
        const float weight = head < in.heads ? read_or(in.weights, row, head, 1) : 0;
        scores[i / 4 * 2 + i % 2] += weight * larger(products[i / 4][i % 4], 0.0F);
      }
      sync_block();
    }
    SNUG_UNROLL
    for (int i = 0; i < 4; ++i) {
      SNUG_UNROLL
      for (uint32_t distance = 4; distance < 32; distance *= 2)
        scores[i] += shuffle(scores[i], lane_number() ^ distance);
      const uint32_t number = first + i / 2 * 8 + lane_number() * 2 + i % 2;
      if (lane_number() < 4 && number < seen)
        in.ranks[size_t{block_y()} * in.most_keys + number] = rank_of(scores[i]);
    }
  }
}

// The rank of the last key to be chosen, and how many are chosen of those that have just that rank.
struct Bar {
  uint32_t rank, ties;
};

struct ChoiceRoom {
  uint32_t counts[kDigits];
  Bar bar;
  uint32_t above[kChooseWarps], level[kChooseWarps];
};

// Calls visit(number, rank) on all of a warp's lanes, for 32 keys at a time. The last may lie beyond `end`.
// Several ranks are read before any is visited, so that their reads are in flight together.
template <typename Visit>
SNUG_DEVICE void for_each_rank(const uint32_t* ranks, uint32_t start, uint32_t end, const Visit& visit) {
  constexpr uint32_t kAtOnce = 8;
  for (uint32_t first = start; first < end; first += kAtOnce * 32) {
    uint32_t own[kAtOnce];
    SNUG_UNROLL
    for (uint32_t i = 0; i < kAtOnce; ++i) own[i] = ranks[smaller(first + 32 * i + lane_number(), end - 1)];
    SNUG_UNROLL
    for (uint32_t i = 0; i < kAtOnce; ++i) {
      if (first + 32 * i < end) visit(first + 32 * i + lane_number(), own[i]);
    }
  }
}

// A radix select, a byte at a time from the highest. Each warp has a run of the keys.
SNUG_DEVICE Bar find_bar(const uint32_t* ranks, uint32_t start, uint32_t end, uint32_t wanted,
                         ChoiceRoom& room) {
  Bar bar{0, wanted};
  const uint32_t digit = thread_number();
  for (int shift = 24; shift >= 0; shift -= 8) {
    if (digit < kDigits) room.counts[digit] = 0;
    sync_block();
    for_each_rank(ranks, start, end, [&](uint32_t number, uint32_t rank) {
      const uint32_t known = (rank ^ bar.rank) >> shift;
      if (number < end && known < kDigits) atomic_add(&room.counts[known], 1);
    });
    sync_block();
    if (digit < kDigits && room.counts[digit] != 0) {
      uint32_t higher = 0;
      for (uint32_t other = digit + 1; other < kDigits; ++other) higher += room.counts[other];
      if (higher < bar.ties && higher + room.counts[digit] >= bar.ties)
        room.bar = {bar.rank | digit << shift, bar.ties - higher};
    }
    sync_block();
    bar = room.bar;
  }
  return bar;
}

SNUG_KERNEL(kChooseWarps * 32, 1) choose_keys(SNUG_ARGUMENTS ChooseKeysArguments in) {
  const uint32_t row = in.first_row + block_x();
  if (!start_block(row < in.pass->rows)) return;
  const uint32_t seen = keys_seen_by(in, row);
  if (seen <= in.count) {
    for (uint32_t number = thread_number(); number < in.count; number += kChooseWarps * 32)
      write(in.out, row, number, number < seen ? static_cast<float>(number) : -1);
    return;
  }
  const uint32_t* const ranks = in.ranks + size_t{block_x()} * in.most_keys;
  ChoiceRoom& room = *reinterpret_cast<ChoiceRoom*>(shared_memory());
  const uint32_t share = (seen + kChooseWarps * 32 - 1) / (kChooseWarps * 32) * 32;
  const uint32_t start = warp_number() * share;
  const uint32_t end = smaller(start + share, seen);
  const Bar bar = find_bar(ranks, start, end, in.count, room);

  // A warp learns from the counts of those before it where its own choices start.
  uint32_t above = 0;
  uint32_t level = 0;
  for_each_rank(ranks, start, end, [&](uint32_t number, uint32_t rank) {
    above += number < end && rank > bar.rank ? 1 : 0;
    level += number < end && rank == bar.rank ? 1 : 0;
  });
  const auto add = [](uint32_t a, uint32_t b) { return a + b; };
  above = across_lanes(above, add);
  level = across_lanes(level, add);
  if (lane_number() == 0) {
    room.above[warp_number()] = above;
    room.level[warp_number()] = level;
  }
  sync_block();
  above = level = 0;
  for (uint32_t warp = 0; warp < warp_number(); ++warp) {
    above += room.above[warp];
    level += room.level[warp];
  }
  for_each_rank(ranks, start, end, [&](uint32_t number, uint32_t rank) {
    const bool is_above = number < end && rank > bar.rank;
    const bool is_level = number < end && rank == bar.rank;
    const uint32_t all_above = ballot(is_above);
    const uint32_t all_level = ballot(is_level);
    const uint32_t earlier = (1U << lane_number()) - 1;
    const uint32_t ties = level + bit_count(all_level & earlier);
    if (is_above || (is_level && ties < bar.ties))
      write(in.out, row, above + bit_count(all_above & earlier) + smaller(ties, bar.ties),
            static_cast<float>(number));
    above += bit_count(all_above);
    level += bit_count(all_level);
  });
}

template <CacheForm kForm>
Kernel<ChooseKeysArguments> rank_keys_for() {
  return {rank_keys<kForm>, kSpanThreads, HeadTile<kForm>::kBytes + kSpanKeys * uint32_t{sizeof(Cell)}};
}

}  // namespace

Kernel<SparseWriteArguments> sparse_write_kernel() { return {write_cells, kCellThreads}; }

Kernel<CompressArguments> compress_kernel() {
  return {compress, kCellThreads, kReductionBytes + kMostSparseWidth * uint32_t{sizeof(float)}};
}

Kernel<ChooseKeysArguments> rank_keys_kernel(CacheForm form) {
  if (form == CacheForm::f32) return rank_keys_for<CacheForm::f32>();
  return form == CacheForm::f16 ? rank_keys_for<CacheForm::f16>() : rank_keys_for<CacheForm::q8>();
}

Kernel<ChooseKeysArguments> choose_keys_kernel() {
  return {choose_keys, kChooseWarps * 32, sizeof(ChoiceRoom)};
}

}  // namespace snug::cuda
