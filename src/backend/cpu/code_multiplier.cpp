#include <array>
#include <numeric>

#include "backend/cpu/multipliers.h"
#include "backend/cpu/row_scales.h"

namespace snug::cpu {
namespace {

using cpu_costs::kCodeRunInputs;
using cpu_costs::kStepBytes;

constexpr size_t kUsualStrips = 4;
constexpr size_t kMostStrips = 16;
constexpr size_t kFloatBlockInputs = 512;
constexpr size_t kShortestRun = 16;
constexpr size_t kGroupStripBytes = GroupTable::kStripFloats * sizeof(float);

// The workspace is in three equal parts: the group table, streamed codes as strips, and widened weights.
constexpr size_t kPartBytes = cpu_costs::kThreadWorkspaceBytes / 3;
static_assert(Groups::kMostUnordered * kGroupStripBytes <= kPartBytes &&
              kFloatBlockInputs <= Groups::kMostUnordered);
static_assert(kUsualStrips * kFloatBlockInputs * kStepBytes <= kPartBytes);

}  // namespace

CodeMultiplier::CodeMultiplier(const Kernels& kernels, const Weight& weight, const Companions& companions)
    : kernels_(kernels),
      weight_(weight),
      companions_(companions),
      is_ordered_(companions.is_ordered(weight)) {
  const Groups& groups = *weight.groups;
  const size_t run_inputs = groups.count == 1 ? kCodeRunInputs : std::gcd(groups.size, kCodeRunInputs);
  if (weight.encoding->bits != 3 && is_ordered_ && run_inputs % kShortestRun == 0 &&
      weight.inputs % kShortestRun == 0) {
    run_inputs_ = run_inputs;
  }
}

void CodeMultiplier::stage(const float* x, std::byte* staged) const {
  if (run_inputs_ > 0) {
    kernels_.codes.stage_int16(x, weight_.inputs, weight_.encoding->bits, run_inputs_, staged);
  } else {
    kernels_.f32.stage(x, weight_.inputs, staged);
  }
}

size_t CodeMultiplier::most_strips(size_t tokens) const {
  if (run_inputs_ > 0) return tokens <= kTokensInOneRun ? kMostStrips : kUsualStrips;
  const Groups& groups = *weight_.groups;
  const size_t groups_at_once = is_ordered_ ? kFloatBlockInputs / groups.size + 2 : groups.count;
  return std::clamp<size_t>(kPartBytes / kGroupStripBytes / groups_at_once, 1, kUsualStrips);
}

// As many as the workspace has room for. A run's entry in the group table is no larger than its codes.
size_t CodeMultiplier::block_inputs(const Share& share) const {
  if (run_inputs_ == 0) return kFloatBlockInputs;
  if (share.tile.is_resident() && share.product.tokens <= kTokensInOneRun) {
    const size_t runs = std::min(kPartBytes / kGroupStripBytes / share.strips.count, kFloatBlockInputs);
    return round_down(runs * run_inputs_, kCodeRunInputs);
  }
  const size_t held_bits = share.product.tokens >= kTokensToWiden ? 16 : weight_.encoding->bits;
  const size_t steps = kPartBytes / kStepBytes / std::max(share.strips.count, kUsualStrips);
  return round_down(steps * 32 / held_bits, kCodeRunInputs);
}

Range CodeMultiplier::list_groups(Range inputs, uint32_t* list) const {
  const size_t size = weight_.groups->size;
  const size_t inputs_per_entry = std::max<size_t>(run_inputs_, 1);
  const size_t end = inputs.first + inputs.count;
  Range groups{inputs.first / size, 0};
  for (size_t input = inputs.first; input < end; ++groups.count) {
    const size_t group_end = std::min(end, (groups.first + groups.count + 1) * size);
    list = std::fill_n(list, ceil_div(group_end - input, inputs_per_entry), groups.count);
    input = group_end;
  }
  return groups;
}

void CodeMultiplier::decode_groups(Range groups, Range strips, float* table) const {
  if (!weight_.input_major) {
    const size_t stride = strips.count * GroupTable::kStripFloats;
    for (size_t strip = 0; strip < strips.count; ++strip, table += GroupTable::kStripFloats) {
      const size_t first_output = (strips.first + strip) * cpu_costs::kStripRows;
      spread_scales(kernels_, weight_, companions_, first_output, groups, table, stride);
      spread_offsets(weight_, companions_, first_output, groups, table, stride);
    }
    return;
  }
  const size_t skipped = groups.first * weight_.outputs;
  kernels_.codes.decode_groups({weight_.encoding, companions_.scale_encoding,
                                companions_.scales + companions_.scale_encoding->bytes_for(skipped),
                                companions_.zeros + weight_.encoding->bytes_for(skipped), weight_.outputs,
                                groups.count, strips.first * cpu_costs::kStripRows, strips.count},
                               table);
}

void CodeMultiplier::multiply(const Share& share) const {
  auto* const table_data = reinterpret_cast<float*>(share.workspace);
  std::array<uint32_t, kFloatBlockInputs> group_list;
  GroupTable table{table_data, share.strips.count * GroupTable::kStripFloats,
                   reinterpret_cast<const std::byte*>(group_list.data()), run_inputs_};
  const Range strips{share.tile.outputs().first / cpu_costs::kStripRows + share.strips.first,
                     share.strips.count};
  if (!is_ordered_) decode_groups({0, weight_.groups->count}, strips, table_data);

  const Range inputs = share.tile.inputs();
  const size_t most_inputs = block_inputs(share);
  std::byte* const widened = share.workspace + 2 * kPartBytes;
  for (size_t index = 0; index * most_inputs < inputs.count; ++index) {
    const Range block = piece(index, most_inputs, inputs.count);
    const size_t first_input = inputs.first + block.first;
    if (is_ordered_) {
      decode_groups(list_groups({first_input, block.count}, group_list.data()), strips, table_data);
    } else {
      table.groups = companions_.indices + first_input * sizeof(uint32_t);
    }

    Product product = share.product;
    product.accumulate = first_input > 0;
    share.tile.supply(kernels_, share.strips, block, share.workspace + kPartBytes, product);
    if (product.tokens > kTokensInOneRun) share.tile.look_ahead(share.strips, block, product);
    product.x += first_input * sizeof(float);
    const uint32_t bits = weight_.encoding->bits;
    if (run_inputs_ > 0) {
      kernels_.codes.multiply_integers(product, table, bits,
                                       product.tokens >= kTokensToWiden ? widened : nullptr);
    } else if (product.tokens == 1) {
      kernels_.codes.multiply_one_token(product, table, bits, block.count);
    } else {
      kernels_.codes.dequantise(product, table, bits, block.count, widened);
      product.strips = widened;
      product.steps = block.count;
      product.strip_stride_bytes = block.count * kStepBytes;
      kernels_.f32.multiply(product);
    }
  }
}

}  // namespace snug::cpu
