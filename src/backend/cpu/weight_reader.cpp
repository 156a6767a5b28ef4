#include "backend/cpu/weight_reader.h"

#include <array>
#include <cstring>

#include "backend/cpu/row_scales.h"

namespace snug::cpu {

using cpu_costs::kStepBytes;
using cpu_costs::kStripRows;

WeightReader::WeightReader(const Kernels& kernels, const Weight& weight, const Companions& companions)
    : kernels_(kernels),
      weight_(weight),
      companions_(companions),
      is_ordered_(companions.is_ordered(weight)) {}

void WeightReader::read(const TileView& tile, Range outputs, Range inputs, Workspace& workspace,
                        float* out) const {
  const size_t end = outputs.first + outputs.count;
  for (size_t first = round_down(outputs.first, kStripRows); first < end; first += kStripRows) {
    Product laid{};
    tile.supply(kernels_, {(first - tile.outputs().first) / kStripRows, 1},
                {inputs.first - tile.inputs().first, inputs.count}, workspace.strip, laid);
    const bool has_codes = weight_.encoding->codes != nullptr;
    if (!has_codes) {
      // Packed as if its steps were rows, a strip becomes squares that each hold 16 inputs of every row.
      kernels_.f32.pack_output_major(
          {widen(laid.strips, first, inputs, workspace), kStepBytes, inputs.count, kStripRows},
          reinterpret_cast<std::byte*>(workspace.turned), kStripRows * kStepBytes);
    }
    for (size_t output = std::max(first, outputs.first); output < std::min(first + kStripRows, end);
         ++output, out += inputs.count) {
      if (has_codes) {
        read_codes(laid.strips, output, inputs, out);
        continue;
      }
      const float* const row = workspace.turned + (output - first) * kStripRows;
      const size_t whole = round_down(inputs.count, kStripRows);
      for (size_t i = 0; i < whole; i += kStripRows) std::memcpy(out + i, row + i * kStripRows, kStepBytes);
      std::copy_n(row + whole * kStripRows, inputs.count - whole, out + whole);
    }
  }
}

const std::byte* WeightReader::widen(const std::byte* strip, size_t first_output, Range inputs,
                                     Workspace& workspace) const {
  const Encoding& encoding = *weight_.encoding;
  if (&encoding == &kF32) return strip;
  auto* const widened = reinterpret_cast<std::byte*>(workspace.widened);
  if (encoding.blocks != nullptr) {
    BlockProduct product{.strip = strip, .ahead = strip, .out = workspace.widened};
    prepare_blocks(kernels_, weight_, companions_, first_output, inputs, workspace.turned, product);
    kernels_.blocks.dequantise[BlockKernels::index_of(encoding)](product);
  } else {
    const auto own = kernels_.for_weights(encoding).widen;
    (own != nullptr ? own : portable_kernels().for_weights(encoding).widen)(
        strip, cpu_costs::steps_for(encoding, inputs.count), widened);
  }
  return widened;
}

void WeightReader::read_codes(const std::byte* strip, size_t output, Range inputs, float* out) const {
  const uint32_t bits = weight_.encoding->bits;
  std::array<std::byte, kMostInputs + 1> row{};
  copy_row(*weight_.encoding, strip, output % kStripRows, round_up(inputs.count, bits == 8 ? 1 : 8),
           row.data());
  size_t group = SIZE_MAX;
  float scale = 0;
  float zero = 0;
  for (size_t i = 0; i < inputs.count; ++i) {
    const size_t input = inputs.first + i;
    if (const size_t own = is_ordered_ ? input / weight_.groups->size : companions_.group_of(input);
        own != group) {
      group = own;
      scale = companions_.scale_of(weight_, output, group);
      zero = static_cast<float>(companions_.zero_of(weight_, output, group));
    }
    uint16_t pair = 0;
    std::memcpy(&pair, &row[i * bits / 8], sizeof(pair));
    out[i] = scale * (static_cast<float>(pair >> (i * bits % 8) & ((1U << bits) - 1)) - zero);
  }
}

}  // namespace snug::cpu
