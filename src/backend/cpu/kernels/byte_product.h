#pragma once

#include "backend/cpu/kernels/block_product.h"

// One token times a block format. Widening codes to 16 bits would be most of the work, so each input is cut
// into two signed bytes instead, and the codes meet both. The sums are whole numbers, so the bits are those
// of block_product.h.
namespace snug::cpu {

template <typename Lanes, typename Format>
void multiply_by_bytes(const BlockProduct& product) {
  using Floats = typename Lanes::Floats;
  using Words = typename Lanes::Words;
  static_assert(Lanes::kCount == kStripRows);
  constexpr uint32_t kInputs = Format::kLayout.run_inputs;
  Floats sum = product.accumulate ? load<Floats>(product.out) : Floats{};
  const std::byte* x = product.x;
  for_each_run<Lanes, Format>(product, [&](StripBlock<Lanes> block, uint32_t run,
                                           const RunScales<Lanes>& scales, size_t /*index*/,
                                           size_t /*row*/) SNUG_INLINE_LAMBDA {
    const std::byte* const figures = x + 2 * kInputs;
    const Words from_sum = load<uint32_t>(figures + offsetof(RunFigures, from_sum)) | Words{};
    Words low = Format::kLayout.has_offsets ? Words{} : from_sum;
    Words high{};
    SNUG_UNROLL
    for (uint32_t i = 0; i < kInputs; i += 4) {
      const Words codes = Format::codes(block, run, i);
      low = Lanes::add_byte_dots(low, codes, load<uint32_t>(x + i) | Words{});
      high = Lanes::add_byte_dots(high, codes, load<uint32_t>(x + kInputs + i) | Words{});
    }
    if constexpr (Format::kLayout.has_offsets)
      sum = Lanes::multiply_add(scales.offset, bits_as<Floats>(from_sum), sum);
    sum = Lanes::multiply_add(to_floats<Lanes>(low + (high << 8)), scales.scale * load<float>(figures), sum);
    x += staged_run_bytes(Format::kLayout);
  });
  store(sum, product.out);
}

template <typename Lanes, typename Format>
constexpr BlockKernels::Multiply byte_multiplier() {
  if constexpr (Format::kLayout.is_float) {
    return nullptr;
  } else {
    return multiply_by_bytes<Lanes, Format>;
  }
}

template <typename Lanes, typename... Formats>
const BlockKernels::Multiply* byte_multipliers(blocks::List<Formats...> /*list*/) {
  static constexpr BlockKernels::Multiply kAll[] = {byte_multiplier<Lanes, Formats>()...};
  return kAll;
}

}  // namespace snug::cpu
