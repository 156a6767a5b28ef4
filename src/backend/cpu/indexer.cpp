// ChooseKeys. Scores are made a block at a time, and only the best so far are kept, so its room does not
// grow with the context.

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <numeric>

#include "backend/cpu/sparse_attention.h"
#include "backend/cpu/tile_view.h"
#include "graph/scratch_layout.h"

namespace snug::cpu {
namespace {

using cpu_costs::kStepBytes;
using cpu_costs::kStripRows;

constexpr size_t kBlockKeys = 12;
// With fewer keys than this, a token is not worth another thread.
constexpr size_t kLeastSliceKeys = 256;

// A key's score and number as one integer, which is larger for the better key. No two are equal, so the
// best are the same in whatever order they are compared.
using Rank = uint64_t;

Rank rank_of(float score, size_t number) {
  constexpr uint32_t kSign = 0x80000000U;
  // Adding zero makes a negative zero positive.
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  return uint64_t{(bits & kSign) != 0 ? ~bits : bits | kSign} << 32 | (UINT32_MAX - number);
}

// The best `wanted` of the ranks offered. It lies at the start of a workspace.
struct Shortlist {
  static constexpr size_t kRoom = ChooseKeys::kMostChosen * 5 / 4;

  size_t wanted;
  size_t count;
  Rank bar;  // At least `wanted` are as good as this.
  std::array<Rank, kRoom> ranks;

  void offer(Rank rank) {
    if (rank <= bar) return;
    ranks[count++] = rank;
    if (count == std::min(2 * wanted, kRoom)) cut();
  }

  void cut() {
    if (count <= wanted) return;
    std::nth_element(ranks.data(), ranks.data() + wanted - 1, ranks.data() + count, std::greater());
    bar = ranks[wanted - 1];
    count = wanted;
  }

  // Fills `wanted` floats. There are that many ranks or more.
  void write_numbers(float* out) {
    cut();
    for (size_t i = 0; i < count; ++i)
      out[i] = static_cast<float>(UINT32_MAX - static_cast<uint32_t>(ranks[i]));
    std::sort(out, out + count);
  }
};

struct Workspace {
  Shortlist best;
  alignas(kStepBytes) std::array<float, ChooseKeys::kMostQueryFloats> queries;  // Strips of heads.
  std::array<float, kBlockKeys * StateKind::kMostHeadWidth> keys;
  std::array<float, kBlockKeys * ChooseKeys::kMostHeads> products;  // [key][head]
  std::array<float, ChooseKeys::kMostHeads> weights;
};
static_assert(sizeof(Workspace) <= cpu_costs::kThreadWorkspaceBytes);

// `head_weights` may be null.
void rank_keys(const Kernels& kernels, const SparseLayer& layer, const Segment& segment, Range numbers,
               std::span<const float> queries, const float* head_weights, Workspace& room) {
  const size_t width = layer.kind->head_width;
  const size_t heads = queries.size() / width;
  const size_t padded_heads = padded_width(heads);
  auto* const strips = reinterpret_cast<std::byte*>(room.queries.data());
  kernels.f32.pack_output_major(
      {reinterpret_cast<const std::byte*>(queries.data()), width * sizeof(float), heads, width}, strips,
      width * kStepBytes);
  for (size_t head = 0; head < padded_heads; ++head)
    room.weights[head] = head >= heads ? 0 : head_weights != nullptr ? head_weights[head] : 1;

  const size_t end = numbers.first + numbers.count;
  for (size_t first = numbers.first; first < end; first += kBlockKeys) {
    const size_t count = std::min(kBlockKeys, end - first);
    for (size_t key = 0; key < count; ++key) {
      kernels.sparse.decode_cell(layer.key(segment, 0, first + key), layer.type, width, width, kStripRows,
                                 room.keys.data() + key * padded_width(width));
    }
    kernels.f32.multiply({strips, width * kStepBytes, padded_heads / kStripRows, width,
                          reinterpret_cast<const std::byte*>(room.keys.data()),
                          padded_width(width) * sizeof(float), count, room.products.data(), padded_heads,
                          false});
    std::array<float, kBlockKeys> scores{};
    kernels.sparse.sum_rectified(room.products.data(), count, room.weights.data(), padded_heads,
                                 scores.data());
    for (size_t key = 0; key < count; ++key) room.best.offer(rank_of(scores[key], first + key));
  }
}

}  // namespace

void choose_keys(Device& device, const SparseLayer& keys, std::span<const Segment> segments,
                 const Rows& queries, const Rows& head_weights, const Rows& out) {
  const auto seen_by = [&](size_t row) { return keys.end_seen(place_of_row(segments, row).position); };
  const auto room_in = [&](size_t workspace) -> Workspace& {
    return *reinterpret_cast<Workspace*>(device.workspace(workspace));
  };
  const auto shortlist = [&](size_t row, Range numbers, Workspace& room) {
    room.best.wanted = out.width;
    room.best.count = 0;
    room.best.bar = 0;
    rank_keys(device.kernels(), keys, *place_of_row(segments, row).segment, numbers,
              {queries[row], queries.width}, head_weights[row], room);
  };
  const auto choose_alone = [&](size_t row, size_t thread) {
    const size_t seen = seen_by(row);
    if (seen <= out.width) {
      std::iota(out[row], out[row] + seen, 0.0F);
      std::fill(out[row] + seen, out[row] + out.width, -1.0F);
      return;
    }
    shortlist(row, {0, seen}, room_in(thread));
    room_in(thread).best.write_numbers(out[row]);
  };
  const size_t threads = device.pool().thread_count();
  if (out.count >= threads) return device.pool().for_each(out.count, choose_alone);

  // With few tokens, the threads share each one's keys.
  for (size_t row = 0; row < out.count; ++row) {
    const size_t seen = seen_by(row);
    if (seen <= out.width) {
      choose_alone(row, 0);
      continue;
    }
    const size_t slice_keys = std::max<size_t>(ceil_div(seen, threads), kLeastSliceKeys);
    const size_t slices = ceil_div(seen, slice_keys);
    device.pool().for_each(slices, [&](size_t slice, size_t /*thread*/) {
      shortlist(row, piece(slice, slice_keys, seen), room_in(slice));
    });
    Shortlist& best = room_in(0).best;
    for (size_t slice = 1; slice < slices; ++slice) {
      const Shortlist& other = room_in(slice).best;
      for (size_t i = 0; i < other.count; ++i) best.offer(other.ranks[i]);
    }
    best.write_numbers(out[row]);
  }
}

}  // namespace snug::cpu
