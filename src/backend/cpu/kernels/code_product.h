#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/code_pack.h"
#include "backend/cpu/kernels/integer_product.h"
#include "backend/cpu/kernels/product.h"

// Products with matrices of integer codes, turned into f32 on the way.
namespace snug::cpu {

// Calls use(input, vector, weights) for the vectors of kStrips strips, input after input.
template <typename Lanes, uint32_t kBits, size_t kStrips, typename Use>
SNUG_INLINE void for_each_weight(const Product& product, const GroupTable& table, size_t inputs,
                                 size_t first_strip, Use use) {
  using Floats = typename Lanes::Floats;
  using Words = typename Lanes::Words;
  constexpr size_t kPerStrip = kVectorsPerStrip<Lanes>;
  constexpr size_t kVectors = kStrips * kPerStrip;
  // Codes are taken from a register this many at a time. Eight of three bits may lie in two words.
  constexpr size_t kBatch = kBits == 8 ? 4 : 8;
  const size_t strip_stride = product.strip_stride_bytes;
  const std::byte* const strips = product.strips + first_strip * strip_stride;
  const float* const groups = table.data + first_strip * GroupTable::kStripFloats;
  const size_t group_stride = table.group_stride;
  const std::byte* const group_list = table.groups;
  for (size_t first = 0; first < inputs; first += kBatch) {
    const auto shift = static_cast<uint32_t>(first * kBits % 32);
    Words codes[kVectors];
    SNUG_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      const std::byte* const at = strips + first * kBits / 32 * kStepBytes + v / kPerStrip * strip_stride +
                                  v % kPerStrip * sizeof(Words);
      if (v % kPerStrip == 0) __builtin_prefetch(at + kPrefetchBytes);
      codes[v] = load<Words>(at) >> shift;
      if (shift + kBatch * kBits > 32) codes[v] |= load<Words>(at + kStepBytes) << (32 - shift);
    }
    for (size_t input = first; input < smaller(first + kBatch, inputs); ++input) {
      const float* const group = groups + load<uint32_t>(group_list + 4 * input) * group_stride;
      SNUG_UNROLL
      for (size_t v = 0; v < kVectors; ++v) {
        const float* const scales =
            group + v / kPerStrip * GroupTable::kStripFloats + v % kPerStrip * Lanes::kCount;
        const Floats code = kBits == 4 ? Lanes::low_nibbles_as_floats(codes[v])
                                       : to_floats<Lanes>(codes[v] & ((1U << kBits) - 1));
        codes[v] >>= kBits;
        use(input, v, Lanes::multiply_add(code, load<Floats>(scales), load<Floats>(scales + kStripRows)));
      }
    }
  }
}

template <typename Lanes, uint32_t kBits>
void dequantise_codes(const Product& product, const GroupTable& table, size_t inputs, std::byte* f32_strips) {
  for (size_t strip = 0; strip < product.strip_count; ++strip, f32_strips += inputs * kStepBytes) {
    for_each_weight<Lanes, kBits, 1>(product, table, inputs, strip,
                                     [&](size_t input, size_t v, typename Lanes::Floats weights) {
                                       store(weights, f32_strips + input * kStepBytes + v * sizeof(weights));
                                     });
  }
}

template <typename Lanes>
void dequantise(const Product& product, const GroupTable& table, uint32_t bits, size_t inputs,
                std::byte* f32_strips) {
  const auto kernel = bits == 3   ? dequantise_codes<Lanes, 3>
                      : bits == 4 ? dequantise_codes<Lanes, 4>
                                  : dequantise_codes<Lanes, 8>;
  kernel(product, table, inputs, f32_strips);
}

template <typename Lanes, uint32_t kBits, size_t kStrips = 4 / kVectorsPerStrip<Lanes>>
void multiply_one_token_from(const Product& product, const GroupTable& table, size_t inputs, size_t strip) {
  using Floats = typename Lanes::Floats;
  constexpr size_t kVectors = kStrips * kVectorsPerStrip<Lanes>;
  const std::byte* const x = product.x;
  for (; strip + kStrips <= product.strip_count; strip += kStrips) {
    float* const out = product.out + strip * kStripRows;
    Floats sums[kVectors];
    SNUG_UNROLL
    for (size_t v = 0; v < kVectors; ++v)
      sums[v] = product.accumulate ? load<Floats>(out + v * Lanes::kCount) : Floats{};
    for_each_weight<Lanes, kBits, kStrips>(
        product, table, inputs, strip, [&](size_t input, size_t v, Floats weights) {
          sums[v] =
              Lanes::multiply_add(weights, splat<Lanes>(load<float>(x + input * sizeof(float))), sums[v]);
        });
    SNUG_UNROLL
    for (size_t v = 0; v < kVectors; ++v) store(sums[v], out + v * Lanes::kCount);
  }
  if constexpr (kStrips > 1) multiply_one_token_from<Lanes, kBits, 1>(product, table, inputs, strip);
}

template <typename Lanes>
void multiply_one_token(const Product& product, const GroupTable& table, uint32_t bits, size_t inputs) {
  const auto kernel = bits == 3   ? multiply_one_token_from<Lanes, 3>
                      : bits == 4 ? multiply_one_token_from<Lanes, 4>
                                  : multiply_one_token_from<Lanes, 8>;
  kernel(product, table, inputs, 0);
}

template <typename Lanes>
CodeKernels code_kernels() {
  return {pack_awq<Lanes>,          decode_groups<Lanes>, stage_int16<Lanes>,
          multiply_integers<Lanes>, dequantise<Lanes>,    multiply_one_token<Lanes>};
}

}  // namespace snug::cpu
