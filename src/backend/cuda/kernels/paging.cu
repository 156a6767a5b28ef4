// Pages lie in many small pieces, one for each layer and head, which a kernel moves faster than copies would.

#include "backend/cuda/kernels/paging_kernels.h"
#include "backend/cuda/kernels/simt.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kThreads = 256;
constexpr uint32_t kLaneUnits = 4;

// What a warp has in flight at once, of one array of a frame.
template <typename Unit>
class Chunk {
 public:
  static constexpr uint32_t kBytes = 32 * kLaneUnits * sizeof(Unit);

  SNUG_DEVICE Chunk(uint32_t number, uint32_t array_bytes)
      : first_(number * kBytes + lane_number() * uint32_t{sizeof(Unit)}), end_(array_bytes) {}

  SNUG_DEVICE void load(const std::byte* array) {
    SNUG_UNROLL
    for (uint32_t i = 0; i < kLaneUnits; ++i) {
      if (offset(i) < end_) units_[i] = *reinterpret_cast<const Unit*>(array + offset(i));
    }
  }

  SNUG_DEVICE void store(std::byte* array) const {
    SNUG_UNROLL
    for (uint32_t i = 0; i < kLaneUnits; ++i) {
      if (offset(i) < end_) *reinterpret_cast<Unit*>(array + offset(i)) = units_[i];
    }
  }

 private:
  [[nodiscard]] SNUG_DEVICE uint32_t offset(uint32_t i) const { return first_ + i * (kBytes / kLaneUnits); }

  uint32_t first_;
  uint32_t end_;
  Unit units_[kLaneUnits] = {};
};

// Shares the chunks of so many arrays out among the grid's warps, and calls visit(array, chunk).
template <typename Unit, typename Visit>
SNUG_DEVICE void for_each_chunk(uint32_t arrays, uint32_t array_bytes, const Visit& visit) {
  constexpr uint32_t kWarps = kThreads / 32;
  const uint32_t chunks = (array_bytes + Chunk<Unit>::kBytes - 1) / Chunk<Unit>::kBytes;
  for (uint32_t item = block_x() * kWarps + warp_number(); item < arrays * chunks; item += grid_x() * kWarps)
    visit(item / chunks, Chunk<Unit>(item % chunks, array_bytes));
}

template <typename Unit>
SNUG_KERNEL(kThreads, 1)
exchange_frames(SNUG_ARGUMENTS ExchangeArguments in) {
  start_block(true);
  const auto carry = [&](uint32_t number, Chunk<Unit> arriving) {
    const uint32_t array = number % in.arrays;
    const uint32_t layer = number / in.arrays % in.layers;
    const Exchange exchange = in.exchanges[number / in.arrays / in.layers];
    std::byte* const vram =
        in.vram.start_of(array, exchange.in_vram, in.array_bytes) + layer * in.vram_layer_bytes;
    std::byte* const ram =
        in.ram.start_of(array, exchange.in_ram, in.array_bytes) + layer * in.ram_layer_bytes;
    Chunk<Unit> leaving = arriving;
    if (exchange.copies_in != 0) arriving.load(ram);
    if (exchange.copies_out != 0) leaving.load(vram);
    if (exchange.copies_in != 0) arriving.store(vram);
    if (exchange.copies_out != 0) leaving.store(ram);
  };
  for_each_chunk<Unit>(in.count * in.layers * in.arrays, in.array_bytes, carry);
}

template <typename Unit>
SNUG_KERNEL(kThreads, 1)
gather_frames(SNUG_ARGUMENTS GatherArguments in) {
  const AttentionWork& work = in.pass->attention[in.kind];
  const uint32_t count = work.gathered_count;
  if (!start_block(count > 0)) return;
  for_each_chunk<Unit>(in.arrays * count, in.array_bytes, [&](uint32_t number, Chunk<Unit> chunk) {
    const uint32_t array = number / count;
    chunk.load(in.frames.places[kInRam].start_of(array, work.gathered[number % count], in.array_bytes));
    chunk.store(in.frames.places[kGathered].start_of(array, number % count, in.array_bytes));
  });
}

}  // namespace

// The scales of a sparse q8 cache can leave an array aligned to only two bytes.
Kernel<ExchangeArguments> exchange_kernel(uint32_t array_bytes) {
  return {array_bytes % sizeof(Vector) == 0 ? exchange_frames<Vector> : exchange_frames<uint16_t>, kThreads};
}

Kernel<GatherArguments> gather_kernel(uint32_t array_bytes) {
  return {array_bytes % sizeof(Vector) == 0 ? gather_frames<Vector> : gather_frames<uint16_t>, kThreads};
}

}  // namespace snug::cuda
