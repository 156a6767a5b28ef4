#include "backend/vulkan/converter.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backend/accelerator.h"
#include "base/error.h"

namespace snug::gpu {
namespace {

using cpu::Range;
using cpu_costs::kStepBytes;
using cpu_costs::kStripRows;
using ggml_costs::Form;
using ggml_costs::kBlockInputs;

constexpr size_t kRunInputs = 2048;  // Of one strip, converted at a time.
constexpr size_t kHalfBlock = kBlockInputs / 2;

uint32_t middle_code(const Weight& matrix) { return 1U << (matrix.encoding->bits - 1); }

void store_half(float value, std::byte* to) {
  const uint16_t half = round_to_f16(value);
  std::memcpy(to, &half, sizeof(half));
}

// A byte for each code. May write up to a word's worth too many.
void unpack_codes(const std::byte* words, uint32_t bits, size_t count, uint8_t* codes) {
  const auto word = [&](size_t step) {
    uint32_t value = 0;
    std::memcpy(&value, words + step * kStepBytes, sizeof(value));
    return uint64_t{value};
  };
  if (bits == 4) {
    for (size_t step = 0; step * 8 < count; ++step) {
      uint64_t spread = word(step);
      spread = (spread | spread << 16) & 0x0000ffff0000ffff;
      spread = (spread | spread << 8) & 0x00ff00ff00ff00ff;
      spread = (spread | spread << 4) & 0x0f0f0f0f0f0f0f0f;
      std::memcpy(codes + step * 8, &spread, sizeof(spread));
    }
    return;
  }
  for (size_t i = 0; i < count; ++i) {
    const uint64_t pair = word(i * bits / 32) | word((i * bits + bits - 1) / 32) << 32;
    codes[i] = static_cast<uint8_t>(pair >> (i * bits % 32) & ((1U << bits) - 1));
  }
}

}  // namespace

std::vector<int32_t> sort_inputs(const Weight& matrix, Form form, const cpu::Companions& companions) {
  if (matrix.encoding->codes == nullptr || !ggml_costs::is_blocks(form)) return {};
  for (size_t group = 0; form != &kQ41 && group < matrix.groups->count; ++group) {
    for (size_t output = 0; output < matrix.outputs; ++output) {
      if (companions.zero_of(matrix, output, group) == middle_code(matrix)) continue;
      throw misplaced_trust(
          fmt::format("'{}' is not symmetric, though its config does not say so", matrix.name),
          ggml_costs::Trust::even_groups);
    }
  }
  if (companions.is_ordered(matrix)) return {};
  std::vector<int32_t> order(matrix.inputs);
  std::iota(order.begin(), order.end(), 0);
  const auto group_of = [&](int32_t input) { return companions.group_of(input); };
  std::ranges::sort(order, {}, [&](int32_t input) { return std::pair(group_of(input), input); });
  for (size_t first = 0; first < order.size(); first += kBlockInputs) {
    if (group_of(order[first]) == group_of(order[first + kBlockInputs - 1])) continue;
    throw misplaced_trust(fmt::format("the groups of '{}' are of uneven sizes", matrix.name),
                          ggml_costs::Trust::nothing);
  }
  return order;
}

struct Converter::Workspace {
  alignas(kStepBytes) std::byte strip[kRunInputs * kStepBytes];
  uint8_t codes[kRunInputs];
  // Of one row: for the groups of a run or, if they are out of order, for all.
  float scales[kRunInputs];
  float zeros[kRunInputs];
};

Converter::Converter(cpu::Device& host, const Weight& matrix, Form form, const cpu::Companions& companions,
                     const std::vector<int32_t>& order)
    : host_(host),
      matrix_(matrix),
      form_(form),
      companions_(companions),
      is_ordered_(companions.is_ordered(matrix)),
      columns_(order.size()) {
  static_assert(sizeof(Workspace) <= cpu_costs::kThreadWorkspaceBytes &&
                Groups::kMostUnordered <= kRunInputs);
  SNUG_CHECK(is_ordered_ || !ggml_costs::is_blocks(form) || !order.empty());
  for (uint32_t column = 0; column < order.size(); ++column) columns_[order[column]] = column;
}

void Converter::convert(const Tile& tile, Range outputs, Range inputs, std::byte* to) const {
  const cpu::TileView view(matrix_, tile);
  const size_t row_bytes = ggml_costs::row_bytes(form_, inputs.count);
  const size_t first_row = outputs.first - view.outputs().first;
  host_.pool().for_each(ceil_div(outputs.count, kStripRows), [&](size_t strip, size_t thread) {
    const Range rows = cpu::piece(strip, kStripRows, outputs.count);
    if (!matrix_.input_major && !matrix_.groups && view.is_as_stored()) {
      for (size_t row = rows.first; row < rows.first + rows.count; ++row)
        std::memcpy(to + row * row_bytes, tile.data + (first_row + row) * matrix_.line_stride_bytes(),
                    row_bytes);
      return;
    }
    auto& workspace = *reinterpret_cast<Workspace*>(host_.workspace(thread));
    for (size_t index = 0; index * kRunInputs < view.inputs().count; ++index) {
      Range run = cpu::piece(index, kRunInputs, view.inputs().count);
      cpu::Product laid{};
      view.supply(host_.kernels(), {first_row / kStripRows + strip, 1}, run, workspace.strip, laid);
      run.first += view.inputs().first;
      for (size_t row = 0; row < rows.count; ++row) {
        std::byte* const out = to + (rows.first + row) * row_bytes;
        const size_t output = outputs.first + rows.first + row;
        std::byte* const part = out + form_->bytes_for(run.first - inputs.first);
        if (matrix_.encoding->codes != nullptr) {
          convert_codes(laid.strips + 4 * row, output, run, inputs.first, workspace, out);
        } else if (matrix_.groups) {
          cpu::copy_row(*matrix_.encoding, laid.strips, row,
                        round_up(run.count, matrix_.encoding->block_inputs()),
                        reinterpret_cast<std::byte*>(workspace.codes));
          apply_scales(output, run, workspace, part);
        } else {
          cpu::copy_row(*matrix_.encoding, laid.strips, row, run.count, part);
        }
      }
    }
  });
}

void Converter::apply_scales(size_t output, Range inputs, Workspace& workspace, std::byte* to) const {
  const Encoding& encoding = *matrix_.encoding;
  const Groups& groups = *matrix_.groups;
  const size_t block_inputs = encoding.block_inputs();
  const uint8_t* codes = workspace.codes;
  for (size_t first = 0; first < inputs.count; first += block_inputs, codes += encoding.blocks->bytes) {
    const size_t group = (inputs.first + first) / groups.size;
    if (form_ == &kMxfp4) {
      *to++ = companions_.scales[output * groups.count + group];
      const auto code = [&](size_t i) { return codes[i / 2] >> (i % 2 * 4) & 15; };
      for (size_t i = 0; i < kHalfBlock; ++i)
        *to++ = static_cast<std::byte>(code(i) | code(i + kHalfBlock) << 4);
      continue;
    }
    const float scale = companions_.scale_of(matrix_, output, group);
    encoding.decode(reinterpret_cast<const std::byte*>(codes), block_inputs, workspace.scales);
    for (size_t i = 0; i < std::min(block_inputs, inputs.count - first); ++i, to += 2)
      store_half(scale * workspace.scales[i], to);
  }
}

void Converter::write_header(float scale, float zero, std::byte* block) const {
  store_half(scale, block);
  if (form_ == &kQ41) store_half(-scale * zero, block + 2);
}

void Converter::convert_codes(const std::byte* words, size_t output, Range inputs, size_t skipped_inputs,
                              Workspace& workspace, std::byte* to) const {
  const Groups& groups = *matrix_.groups;
  const size_t first_group = is_ordered_ ? inputs.first / groups.size : 0;
  const size_t end_group = is_ordered_ ? ceil_div(inputs.first + inputs.count, groups.size) : groups.count;
  for (size_t group = first_group; group < end_group; ++group) {
    workspace.scales[group - first_group] = companions_.scale_of(matrix_, output, group);
    workspace.zeros[group - first_group] = static_cast<float>(companions_.zero_of(matrix_, output, group));
  }
  const auto entry_of = [&](size_t i) -> size_t {
    return is_ordered_ ? (inputs.first + i) / groups.size - first_group
                       : companions_.group_of(inputs.first + i);
  };
  uint8_t* const codes = workspace.codes;
  unpack_codes(words, matrix_.encoding->bits, inputs.count, codes);
  const size_t first_column = inputs.first - skipped_inputs;

  if (form_ == &kF16) {
    for (size_t i = 0; i < inputs.count; ++i) {
      const size_t entry = entry_of(i);
      store_half(workspace.scales[entry] * (static_cast<float>(codes[i]) - workspace.zeros[entry]),
                 to + 2 * (first_column + i));
    }
    return;
  }

  // Q4_0 takes 8 from each code, and Q8_0's codes are signed.
  const auto shift =
      static_cast<uint8_t>(form_ == &kQ41 ? 0 : (form_ == &kQ40 ? 8 : 0) - middle_code(matrix_));
  for (size_t i = 0; shift != 0 && i < inputs.count; ++i) codes[i] += shift;
  const size_t block_bytes = ggml_costs::row_bytes(form_, kBlockInputs);
  const size_t header_bytes = form_ == &kQ41 ? 4 : 2;
  // A byte of a 4-bit block holds codes i and i + 16.
  for (size_t i = 0; i < inputs.count; i += is_ordered_ ? kBlockInputs : 1) {
    const size_t column = is_ordered_ ? first_column + i : columns_[inputs.first + i];
    std::byte* const block = to + column / kBlockInputs * block_bytes;
    auto* const stored = reinterpret_cast<uint8_t*>(block + header_bytes);
    const size_t place = column % kBlockInputs;
    if (place == 0) write_header(workspace.scales[entry_of(i)], workspace.zeros[entry_of(i)], block);
    if (form_ == &kQ80) {
      std::memcpy(stored + place, codes + i, is_ordered_ ? kBlockInputs : 1);
    } else if (is_ordered_) {
      uint64_t halves[4];
      std::memcpy(halves, codes + i, sizeof(halves));
      const uint64_t packed[2] = {halves[0] | halves[2] << 4, halves[1] | halves[3] << 4};
      std::memcpy(stored, packed, sizeof(packed));
    } else {
      const size_t lift = place / kHalfBlock * 4;
      uint8_t& pair = stored[place % kHalfBlock];
      pair = static_cast<uint8_t>((pair & ~(15U << lift)) | codes[i] << lift);
    }
  }
}

}  // namespace snug::gpu
