#pragma once

#include "backend/cpu/kernels/packed_encode.h"
#include "backend/cpu/kernels/product.h"

// Products by packed strips. Each unit is turned back into its steps, in the first-level cache, just before
// it is multiplied, so that arithmetic hides the wait for RAM and the sums are those of plain strips.
namespace snug::cpu {

SNUG_INLINE const RunHeader& header_of(const std::byte* run) {
  return *reinterpret_cast<const RunHeader*>(run);
}

SNUG_INLINE const std::byte* unit_of(const std::byte* run, size_t index) {
  return run + sizeof(RunHeader) + index * kPackedUnitBytes;
}

// By the low four bits of each byte of `codes`.
template <typename Lanes>
SNUG_INLINE typename Lanes::Bytes high_bytes(const uint8_t* table, typename Lanes::Words codes) {
  using Bytes = typename Lanes::Bytes;
  if constexpr (Lanes::kShufflesBytes) {
    return bits_as<Bytes>(Lanes::look_up(table, codes & 0x0f0f0f0fU));
  } else {
    const auto place = bits_as<Bytes>(codes & 0x07070707U);
    const Bytes magnitude =
        place == 0 ? Bytes{} + static_cast<int8_t>(table[0]) : place + static_cast<int8_t>(table[1] - 1);
    return magnitude | bits_as<Bytes>(codes << 4 & 0x80808080U);
  }
}

// One vector of each of a pair's steps.
template <typename Lanes>
SNUG_INLINE void join_pair(const std::byte* low_bytes, typename Lanes::Bytes high, std::byte* steps) {
  const auto low = load<typename Lanes::Bytes>(low_bytes);
  store(Lanes::zip_first(low, high), steps);
  store(Lanes::zip_second(low, high), steps + kStepBytes);
}

// What it writes for a spilled unit means nothing, until patch_unit() has been called.
template <typename Lanes>
SNUG_INLINE void decode_unit(const std::byte* run, size_t index, std::byte* steps) {
  const std::byte* const unit = unit_of(run, index);
  SNUG_UNROLL
  for (size_t at = 0; at < kPlaneBytes; at += sizeof(typename Lanes::Bytes)) {
    const auto codes = load<typename Lanes::Words>(unit + 2 * kPlaneBytes + at);
    const auto first = high_bytes<Lanes>(header_of(run).table, codes);
    const auto second = high_bytes<Lanes>(header_of(run).table, codes >> 4);
    join_pair<Lanes>(unit + at, first, steps + at);
    join_pair<Lanes>(unit + kPlaneBytes + at, second, steps + 2 * kStepBytes + at);
  }
}

// Does nothing unless the unit is spilled.
template <typename Lanes>
SNUG_INLINE void patch_unit(const std::byte* run, size_t index, std::byte* steps) {
  using Bytes = typename Lanes::Bytes;
  const RunHeader& header = header_of(run);
  if ((header.spilled >> index & 1) == 0) return;
  const std::byte* const unit = unit_of(run, index);
  const std::byte* const spill =
      header.spill + __builtin_popcountll(header.spilled & ((uint64_t{1} << index) - 1)) * kPlaneBytes;
  __builtin_prefetch(spill + 2 * kPlaneBytes);
  SNUG_UNROLL
  for (size_t at = 0; at < kPlaneBytes; at += sizeof(Bytes)) {
    join_pair<Lanes>(unit + at, load<Bytes>(unit + 2 * kPlaneBytes + at), steps + at);
    join_pair<Lanes>(unit + kPlaneBytes + at, load<Bytes>(spill + at), steps + 2 * kStepBytes + at);
  }
}

template <typename Lanes>
void decode_runs(const std::byte* runs, size_t inputs, std::byte* strip) {
  for (size_t unit = 0; unit < inputs / kPackedUnitInputs; ++unit, strip += kPlainUnitBytes) {
    const std::byte* const run = runs + unit / kRunUnits * kPackedRunBytes;
    decode_unit<Lanes>(run, unit % kRunUnits, strip);
    patch_unit<Lanes>(run, unit % kRunUnits, strip);
  }
}

// Adds the products of one unit of each strip, which has been decoded, to sums[token][vector].
template <typename Format, size_t kTokens, size_t kVectors>
SNUG_INLINE void add_decoded(const std::byte* plain, size_t plain_stride, const std::byte* x, size_t x_stride,
                             typename Format::Floats (&sums)[kTokens * kVectors]) {
  using Lanes = typename Format::Lanes;
  constexpr size_t kPerStrip = kVectorsPerStrip<Lanes>;
  SNUG_UNROLL
  for (size_t part = 0; part < kUnitSteps * Format::kParts; ++part) {
    const std::byte* const step = plain + part / Format::kParts * kStepBytes;
    typename Lanes::Floats weights[kVectors];
    SNUG_UNROLL
    for (size_t v = 0; v < kVectors; ++v)
      weights[v] = Format::weights(step + v / kPerStrip * plain_stride, v % kPerStrip * Lanes::kCount,
                                   part % Format::kParts);
    SNUG_UNROLL
    for (size_t sum = 0; sum < kTokens * kVectors; ++sum) {
      const auto input = splat<Lanes>(load<float>(x + sum / kVectors * x_stride + part * sizeof(float)));
      sums[sum] = Format::multiply_add(weights[sum % kVectors], input, sums[sum]);
    }
  }
}

// The same for one token and units that are not spilled, which leaves enough registers to decode in.
template <typename Format, size_t kVectors>
SNUG_INLINE void add_directly(const std::byte* runs, size_t strip_stride, size_t index, const std::byte* x,
                              typename Format::Floats (&sums)[kVectors]) {
  using Lanes = typename Format::Lanes;
  using Bytes = typename Lanes::Bytes;
  constexpr size_t kPairParts = 2 * Format::kParts;
  SNUG_UNROLL
  for (size_t pair = 0; pair < 2; ++pair, x += kPairParts * sizeof(float)) {
    SNUG_UNROLL
    for (size_t v = 0; v < kVectors; ++v) {
      const std::byte* const run = runs + v / kVectorsPerStrip<Lanes> * strip_stride;
      const std::byte* const at = unit_of(run, index) + v % kVectorsPerStrip<Lanes> * sizeof(Bytes);
      const auto codes = load<typename Lanes::Words>(at + 2 * kPlaneBytes);
      const Bytes high = high_bytes<Lanes>(header_of(run).table, codes >> 4 * pair);
      const auto low = load<Bytes>(at + pair * kPlaneBytes);
      const Bytes steps[] = {Lanes::zip_first(low, high), Lanes::zip_second(low, high)};
      SNUG_UNROLL
      for (size_t part = 0; part < kPairParts; ++part) {
        const auto* const step = reinterpret_cast<const std::byte*>(&steps[part / Format::kParts]);
        sums[v] = Format::multiply_add(Format::weights(step, 0, part % Format::kParts),
                                       splat<Lanes>(load<float>(x + part * sizeof(float))), sums[v]);
      }
    }
  }
}

// Asks for what the runs will soon need. Returns a bit for each unit that any of them has spilled.
template <size_t kStrips>
SNUG_INLINE uint64_t begin_runs(const std::byte* runs, size_t strip_stride, size_t ahead_bytes) {
  uint64_t spilled = 0;
  SNUG_UNROLL
  for (size_t strip = 0; strip < kStrips; ++strip, runs += strip_stride) {
    const RunHeader& header = header_of(runs);
    __builtin_prefetch(runs + ahead_bytes);
    if (header.spilled == 0) continue;
    spilled |= header.spilled;
    __builtin_prefetch(header.spill);
    __builtin_prefetch(header.spill + kPlaneBytes);
  }
  return spilled;
}

// Between them, the strips ask for this much ahead. More was slower on Zen 3.
inline constexpr size_t kPackedPrefetchBytes = 1536;

// Unless `keeps` is set, every unit is decoded over the one before it.
template <typename Format, size_t kStrips, size_t kTokens>
SNUG_NO_INLINE void multiply_packed_block(const Product& product, size_t first_strip, std::byte* plain,
                                          bool keeps) {
  using Lanes = typename Format::Lanes;
  using Floats = typename Lanes::Floats;
  constexpr size_t kVectors = kStrips * kVectorsPerStrip<Lanes>;
  const size_t strip_stride = product.strip_stride_bytes;
  const size_t x_stride = product.x_stride_bytes;
  const size_t plain_stride = keeps ? product.steps * kStepBytes : kPlainUnitBytes;
  const size_t plain_advance = keeps ? kPlainUnitBytes : 0;
  const size_t ahead_bytes = kPackedPrefetchBytes / kStrips;
  const std::byte* runs = product.strips + first_strip * strip_stride;
  const std::byte* x = product.x;
  if (keeps) plain += first_strip * plain_stride;

  Floats sums[kTokens * kVectors];
  const auto place_of = [&](size_t sum) SNUG_INLINE_LAMBDA {
    return product.out + sum / kVectors * product.out_stride + first_strip * kStripRows +
           sum % kVectors * Lanes::kCount;
  };
  SNUG_UNROLL
  for (size_t sum = 0; sum < kTokens * kVectors; ++sum)
    sums[sum] = product.accumulate ? load<Floats>(place_of(sum)) : Floats{};

  for (size_t left = product.steps / kUnitSteps; left > 0; runs += kPackedRunBytes) {
    const uint64_t spilled = begin_runs<kStrips>(runs, strip_stride, ahead_bytes);
    const size_t unit_count = smaller(left, kRunUnits);
    left -= unit_count;
    for (size_t unit = 0; unit < unit_count;
         ++unit, plain += plain_advance, x += kUnitSteps * Format::kParts * sizeof(float)) {
      SNUG_UNROLL
      for (size_t line = 0; line < 3 * kStrips; ++line)
        __builtin_prefetch(unit_of(runs + line / 3 * strip_stride, unit) + line % 3 * kPlaneBytes +
                           ahead_bytes);
      const bool needs_patch = (spilled >> unit & 1) != 0;
      if constexpr (kTokens == 1) {
        if (!needs_patch) [[likely]] {
          add_directly<Format>(runs, strip_stride, unit, x, sums);
          continue;
        }
      }
      SNUG_UNROLL
      for (size_t strip = 0; strip < kStrips; ++strip)
        decode_unit<Lanes>(runs + strip * strip_stride, unit, plain + strip * plain_stride);
      if (needs_patch) [[unlikely]] {
        SNUG_NO_UNROLL
        for (size_t strip = 0; strip < kStrips; ++strip)
          patch_unit<Lanes>(runs + strip * strip_stride, unit, plain + strip * plain_stride);
      }
      add_decoded<Format, kTokens, kVectors>(plain, plain_stride, x, x_stride, sums);
    }
  }

  SNUG_UNROLL
  for (size_t sum = 0; sum < kTokens * kVectors; ++sum) store(sums[sum], place_of(sum));
}

template <typename Format, size_t kTokens = kMostTokens<typename Format::Lanes>>
size_t multiply_packed(const Product& product, std::byte* plain) {
  if constexpr (kTokens > 1) {
    // The first of the equal groups that for_each_block() would make.
    constexpr size_t kMost = kMostTokens<typename Format::Lanes>;
    const size_t groups = (product.tokens + kMost - 1) / kMost;
    if (product.tokens <= groups * (kTokens - 1)) return multiply_packed<Format, kTokens - 1>(product, plain);
  }
  constexpr size_t kStrips = kStripsFor<typename Format::Lanes, kTokens>;
  const bool keeps = product.tokens > kTokens;
  size_t strip = 0;
  for (; strip + kStrips <= product.strip_count; strip += kStrips)
    multiply_packed_block<Format, kStrips, kTokens>(product, strip, plain, keeps);
  for (; strip < product.strip_count; ++strip)
    multiply_packed_block<Format, 1, kTokens>(product, strip, plain, keeps);
  return kTokens;
}

template <typename Format>
PackedKernels packed_kernels() {
  using Lanes = typename Format::Lanes;
  static_assert(kMostTokens<Lanes> > 1, "a product by one token keeps no decoded strips");
  return {kMostTokens<Lanes>, encode_run<Lanes>, decode_runs<Lanes>, multiply_packed<Format>};
}

}  // namespace snug::cpu
