#pragma once

#include "backend/cuda/kernels/raw_formats.h"
#include "backend/cuda/kernels/simt.h"

// Running the text of encoding/ on the GPU. See encoding/block.h.
namespace snug::cuda {

// Calls visit(Format{}) for the format of that number, if the list has it.
template <typename Visit, typename... Formats>
SNUG_DEVICE void visit_format(blocks::List<Formats...> /*list*/, uint32_t number, const Visit& visit) {
  static_cast<void>(((number == kFormatNumber<Formats> && (visit(Formats{}), true)) || ...));
}

// The bytes that the four nibbles of `codes` choose from sixteen.
SNUG_DEVICE uint32_t choose_bytes(const Vector& table, uint32_t codes) {
  const uint32_t low = codes & 0x7777;
  return permute_bytes(permute_bytes(table.x, table.y, low), permute_bytes(table.z, table.w, low),
                       (codes >> 1 & 0x4444) | 0x3210);
}

struct BlockNumbers {
  SNUG_DEVICE static float floats(uint32_t word) { return static_cast<float>(static_cast<int32_t>(word)); }
  SNUG_DEVICE static float f32_from_bits(uint32_t word) { return float_of(word); }
  SNUG_DEVICE static float f16_from_bits(uint32_t word) { return from_f16(word & 0xffff); }
};

// One row's block in a matrix, where the words of a tile's rows take turns. Its format has one table of each
// kind, and the matrix holds them.
struct HeldBlock : BlockNumbers {
  const uint32_t* words;
  const uint32_t* tables;

  [[nodiscard]] SNUG_DEVICE uint32_t word(uint32_t at) const {
    const uint32_t first = words[at / 4 * kTileRows];
    return at % 4 == 0 ? first : first >> at % 4 * 8 | words[(at / 4 + 1) * kTileRows] << (32 - at % 4 * 8);
  }
  [[nodiscard]] SNUG_DEVICE HeldBlock after(uint32_t bytes) const {
    return {{}, words + bytes / 4 * kTileRows, tables};
  }
  [[nodiscard]] SNUG_DEVICE uint32_t byte(uint32_t at) const {
    return words[at / 4 * kTileRows] >> at % 4 * 8 & 255;
  }
  [[nodiscard]] SNUG_DEVICE float f16(uint32_t at) const {
    return f16_from_bits(words[at / 4 * kTileRows] >> at % 4 * 8);
  }
  [[nodiscard]] SNUG_DEVICE uint32_t gather(const uint32_t* /*table*/, uint32_t index) const {
    return tables[kLevelWords + index];
  }
  [[nodiscard]] SNUG_DEVICE uint32_t look_up(const uint8_t* /*table*/, uint32_t codes) const {
    return choose_bytes(*reinterpret_cast<const Vector*>(tables), permute_bytes(codes | codes >> 4, 0, 0x20));
  }
};

// The codes of 16 inputs, in order.
struct RawRun {
  uint32_t codes[4];
  float scale, offset;
};

SNUG_DEVICE RawRun read_raw_run(uint32_t format, const HeldBlock& block, uint32_t run) {
  RawRun found{};
  visit_format(RawFormats{}, format, [&](auto text) {
    using Text = decltype(text);
    static_assert(Text::kLayout.run_inputs == 16 && Text::kLayout.inputs == kRawBlockInputs);
    SNUG_UNROLL
    for (uint32_t i = 0; i < 4; ++i) found.codes[i] = Text::codes(block, run, 4 * i);
    found.scale = Text::scale(block, run);
    if constexpr (Text::kLayout.has_offsets) found.offset = Text::offset(block, run);
  });
  return found;
}

}  // namespace snug::cuda
