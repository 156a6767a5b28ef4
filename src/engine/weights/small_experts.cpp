#include "engine/weights/small_experts.h"

#include <algorithm>

#include "base/arena.h"
#include "base/footprint.h"

namespace snug {
namespace {

// A fast disk reads about this much in the time that it takes to start a read.
constexpr uint64_t kSmallBytes = 128 * kKiB;
constexpr uint64_t kMostGapBytes = 16 * kKiB;
// Fewer are read as quickly by the ring's threads.
constexpr size_t kFewestNeighbours = 4;
// The buffer comes out of what the plan allows for each weight. It is too small for a huge page.
constexpr uint64_t kBufferBytesPerWeight = kBytesPerWeight / 32;
constexpr uint64_t kMostBufferBytes = 2 * kMiB - Arena::kAlignmentBytes;

FileRange whole_range(const Weight& weight) { return weight.range_of(0, weight.line_count()); }

std::vector<WeightId> small_in_file_order(const ModelDescription& model,
                                          std::span<const Placement> placements) {
  std::vector<WeightId> small;
  for (WeightId id = 0; id < model.weights.size(); ++id) {
    const Weight& weight = model.weights[id];
    if (weight.mixture && weight.is_read_whole() && placements[id].tile_count() == 1 &&
        placements[id].is_all_resident() && whole_range(weight).size_bytes <= kSmallBytes)
      small.push_back(id);
  }
  std::ranges::stable_sort(small, {}, [&](WeightId id) {
    return std::pair(model.weights[id].file, model.weights[id].offset_bytes);
  });
  return small;
}

// False, and no change, if `next` is too far away.
bool extend(FileRange& range, const FileRange& next, uint64_t buffer_bytes) {
  if (next.file != range.file) return false;
  const uint64_t start_bytes = next.offset_bytes - range.offset_bytes;
  const uint64_t size_bytes = std::max(range.size_bytes, start_bytes + next.size_bytes);
  if (start_bytes > range.size_bytes + kMostGapBytes || BlockSource::buffer_bytes(size_bytes) > buffer_bytes)
    return false;
  range.size_bytes = size_bytes;
  return true;
}

}  // namespace

void read_small_experts(const ModelDescription& model, std::span<const Placement> placements,
                        std::span<const std::unique_ptr<const BlockSource>> files,
                        const std::function<void(WeightId, const std::byte*)>& take) {
  const std::vector<WeightId> small = small_in_file_order(model, placements);
  if (small.empty()) return;
  Arena arena(round_down(std::min(model.weights.size() * kBufferBytesPerWeight, kMostBufferBytes),
                         Arena::kAlignmentBytes));
  const std::span<std::byte> buffer = arena.take_untouched(arena.unused_bytes());
  for (size_t first = 0, end = 0; first < small.size(); first = end) {
    FileRange range = whole_range(model.weights[small[end++]]);
    while (end < small.size() && extend(range, whole_range(model.weights[small[end]]), buffer.size())) ++end;
    if (end - first < kFewestNeighbours) continue;
    const std::byte* const data = files[range.file]->read(range.offset_bytes, range.size_bytes, buffer);
    for (const WeightId id : std::span(small).subspan(first, end - first))
      take(id, data + (model.weights[id].offset_bytes - range.offset_bytes));
  }
}

}  // namespace snug
