// Compress.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backend/cpu/rotation.h"
#include "backend/cpu/sparse_attention.h"

namespace snug::cpu {
namespace {

using Head = std::array<float, StateKind::kMostHeadWidth>;

struct Workspace {
  Head key;
  Head gates;
  Head largest;
  Head totals;
  Head pooled;
};

// Into room.pooled, for the group that starts at `first`.
void pool_group(const Kernels& kernels, const CompressInputs& inputs, const Segment& segment, size_t first,
                size_t tokens, Workspace& room) {
  const SparseLayer& recent = inputs.recent;
  const size_t width = recent.kind->head_width;
  const size_t heads = recent.kind->heads;
  const auto decode = [&](const std::byte* cell, Head& to) {
    kernels.sparse.decode_cell(cell, recent.type, width, width, cpu_costs::kStripRows, to.data());
  };
  // Calls visit(cell) for each token, with its gates in room.gates. They stay zero if there are none.
  const auto for_each_token = [&](const auto& visit) {
    for (size_t position = heads == 2 && first > 0 ? first - tokens : first; position < first + tokens;
         ++position) {
      const size_t head = position < first ? 0 : heads - 1;
      const std::byte* const cell = recent.key(segment, head, position);
      if (recent.kind->latent_width == 0) decode(cell + recent.values_offset_bytes, room.gates);
      for (size_t i = 0; inputs.biases != nullptr && i < width; ++i)
        room.gates[i] += inputs.biases[(position % tokens * heads + head) * width + i];
      visit(cell);
    }
  };
  for (Head* const sums : {&room.gates, &room.totals, &room.pooled}) sums->fill(0);
  room.largest.fill(-std::numeric_limits<float>::infinity());
  for_each_token([&](const std::byte* /*cell*/) {
    for (size_t i = 0; i < width; ++i) room.largest[i] = std::max(room.largest[i], room.gates[i]);
  });
  for_each_token([&](const std::byte* cell) {
    decode(cell, room.key);
    for (size_t i = 0; i < width; ++i) {
      const float weight = std::exp(room.gates[i] - room.largest[i]);
      room.totals[i] += weight;
      room.pooled[i] += weight * room.key[i];
    }
  });
  for (size_t i = 0; i < width; ++i) room.pooled[i] /= room.totals[i];
}

}  // namespace

void compress(Device& device, const Compress& action, const CompressInputs& inputs, const SparseLayer& groups,
              std::span<const Segment> segments) {
  const uint32_t tokens = groups.kind->group_tokens;
  for (const Segment& segment : segments) {
    const size_t first_group = segment.first_position / tokens;
    const size_t end_group = (segment.first_position + segment.tokens.size()) / tokens;
    device.pool().for_each(end_group - first_group, [&](size_t item, size_t thread) {
      const size_t group = first_group + item;
      Workspace& room = *reinterpret_cast<Workspace*>(device.workspace(thread));
      pool_group(device.kernels(), inputs, segment, group * tokens, tokens, room);
      float* const key = room.pooled.data();
      if (inputs.norm != nullptr)
        device.kernels().norm(key, inputs.norm, nullptr, groups.kind->head_width, action.epsilon, false, key);
      if (inputs.rope != nullptr) {
        find_rotations(
            *inputs.rope, [&](size_t /*pair*/) { return group * tokens; }, segment.is_long, room.key.data());
        rotate(*inputs.rope, room.key.data(), key + action.first_rotated);
      }
      groups.store(key, groups.key(segment, 0, group));
    });
  }
}

}  // namespace snug::cpu
