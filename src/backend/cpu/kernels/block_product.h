#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/block_pack.h"
#include "backend/cpu/kernels/narrow.h"
#include "encoding/block_formats.h"

// Products with block formats. A strip holds its rows' bytes as the file has them, a word of each row in each
// step. One run of weights at a time is unpacked into registers, and meets every token there.
namespace snug::cpu {

// The `Block` of encoding/block.h, for one vector of a strip's rows.
template <typename Lanes>
struct StripBlock {
  using Floats = typename Lanes::Floats;
  using Words = typename Lanes::Words;

  const std::byte* steps;
  uint32_t first_byte;  // Known when compiling, so that a word's alignment is too.

  // The bytes from `at` to the end of their word.
  [[nodiscard]] SNUG_INLINE Words rest_of_word(uint32_t at) const {
    return load<Words>(steps + (first_byte + at) / 4 * kStepBytes) >> ((first_byte + at) % 4 * 8);
  }
  [[nodiscard]] SNUG_INLINE Words word(uint32_t at) const {
    const uint32_t count = 4 - (first_byte + at) % 4;
    return count == 4 ? rest_of_word(at) : rest_of_word(at) | rest_of_word(at + count) << (8 * count);
  }
  [[nodiscard]] SNUG_INLINE StripBlock after(uint32_t bytes) const {
    return {steps + bytes * kStripRows, first_byte};
  }
  [[nodiscard]] SNUG_INLINE Words byte(uint32_t at) const { return rest_of_word(at) & 255U; }
  [[nodiscard]] SNUG_INLINE Floats f16(uint32_t at) const { return f16_from_bits(rest_of_word(at)); }

  SNUG_INLINE static Floats floats(Words words) { return to_floats<Lanes>(words); }
  SNUG_INLINE static Floats f32_from_bits(Words words) { return bits_as<Floats>(words); }
  SNUG_INLINE static Floats f16_from_bits(Words words) { return low_halves_as_f16<Lanes>(words); }
  SNUG_INLINE static Words look_up(const uint8_t* table, Words words) { return Lanes::look_up(table, words); }
  SNUG_INLINE static Floats look_up(const float* table, Words words) { return Lanes::look_up(table, words); }
  SNUG_INLINE static Words gather(const uint32_t* table, Words words) { return Lanes::gather(table, words); }
};

// The tokens of one product, and their sums for one vector of rows.
struct RunTokens {
  const std::byte* x;
  size_t x_stride_bytes;
  float* sums;
  const float* sums_end;
};

// A run is summed in several chains, so that no multiplication waits for the one before.
inline constexpr size_t kRunChains = 4;

// A vector of rows' figures for one run.
template <typename Lanes>
struct RunScales {
  typename Lanes::Floats scale;
  typename Lanes::Floats offset;
};

// Two of a run's codes, one in each half of a word.
template <typename Format, typename Lanes>
SNUG_INLINE typename Lanes::Words unpack_pair(StripBlock<Lanes> block, uint32_t run, uint32_t pair) {
  using Words = typename Lanes::Words;
  const Words codes = Format::codes(block, run, pair / 2 * 4);
  return pair % 2 == 0 ? codes & 0x00ff00ffU : bits_as<Words>(bits_as<typename Lanes::Shorts>(codes) >> 8);
}

// For one token, each pair of codes is used as soon as it is unpacked: a whole run overflows 16 registers.
template <typename Lanes, typename Format, bool kIsOneToken>
SNUG_INLINE void multiply_code_run(StripBlock<Lanes> block, uint32_t run, const RunScales<Lanes>& scales,
                                   RunTokens tokens) {
  using Floats = typename Lanes::Floats;
  using Words = typename Lanes::Words;
  constexpr size_t kPairs = Format::kLayout.run_inputs / 2;
  constexpr size_t kChains = kIsOneToken ? 1 : kPairs / kRunChains;
  Words pairs[kPairs];
  if constexpr (!kIsOneToken) {
    SNUG_UNROLL
    for (uint32_t pair = 0; pair < kPairs; ++pair) pairs[pair] = unpack_pair<Format>(block, run, pair);
  }
  const Floats scale = scales.scale;
  Floats offset{};
  if constexpr (Format::kLayout.has_offsets) offset = scales.offset;
  do {
    const Words from_sum = load<uint32_t>(tokens.x + 4 * kPairs + offsetof(RunFigures, from_sum)) | Words{};
    Words dots[kChains] = {Format::kLayout.has_offsets ? Words{} : from_sum};
    SNUG_UNROLL
    for (uint32_t turn = 0; turn < kPairs; ++turn) {
      // Most formats keep the two halves of a run in the same bytes.
      const uint32_t pair = kIsOneToken ? turn / 4 * 2 + turn % 2 + turn / 2 % 2 * (kPairs / 2) : turn;
      dots[turn % kChains] = Lanes::add_dots(
          dots[turn % kChains], kIsOneToken ? unpack_pair<Format>(block, run, pair) : pairs[pair],
          load<uint32_t>(tokens.x + 4 * pair) | Words{});
    }
    SNUG_UNROLL
    for (size_t chain = 1; chain < kChains; ++chain) dots[0] += dots[chain];
    auto sum = load<Floats>(tokens.sums);
    if constexpr (Format::kLayout.has_offsets)
      sum = Lanes::multiply_add(offset, bits_as<Floats>(from_sum), sum);
    store(Lanes::multiply_add(to_floats<Lanes>(dots[0]), scale * load<float>(tokens.x + 4 * kPairs), sum),
          tokens.sums);
    tokens.x += tokens.x_stride_bytes;
    tokens.sums += kStripRows;
  } while (!kIsOneToken && tokens.sums < tokens.sums_end);
}

template <typename Lanes, typename Format>
SNUG_INLINE void multiply_float_run(StripBlock<Lanes> block, typename Lanes::Floats scale, RunTokens tokens) {
  using Floats = typename Lanes::Floats;
  constexpr size_t kInputs = Format::kLayout.run_inputs;
  Floats values[kInputs];
  SNUG_UNROLL
  for (uint32_t i = 0; i < kInputs; ++i) values[i] = Format::value(block, i);
  do {
    Floats parts[kRunChains] = {};
    SNUG_UNROLL
    for (size_t i = 0; i < kInputs; ++i)
      parts[i % kRunChains] =
          Lanes::multiply_add(values[i], splat<Lanes>(load<float>(tokens.x + 4 * i)), parts[i % kRunChains]);
    store(
        Lanes::multiply_add((parts[0] + parts[1]) + (parts[2] + parts[3]), scale, load<Floats>(tokens.sums)),
        tokens.sums);
    tokens.x += tokens.x_stride_bytes;
    tokens.sums += kStripRows;
  } while (tokens.sums < tokens.sums_end);
}

// Calls visit(block, run, scales, index, row) for each vector of rows of each run. `index` counts the runs.
template <typename Lanes, typename Format, typename Visit>
SNUG_INLINE void for_each_run(const BlockProduct& product, Visit visit) {
  using Floats = typename Lanes::Floats;
  constexpr uint32_t kBytes = Format::kLayout.bytes;
  constexpr uint32_t kRuns = Format::kLayout.inputs / Format::kLayout.run_inputs;
  constexpr size_t kRunBytes = kBytes * kStripRows / kRuns;
  constexpr size_t kShareBytes = kBytes * Lanes::kCount / kRuns;
  // After this many blocks, one starts on a word again.
  constexpr uint32_t kPeriod = kBytes % 4 == 0 ? 1 : kBytes % 2 == 0 ? 2 : 4;
  const std::byte* steps = product.strip;
  const std::byte* const ahead = product.ahead;
  const float* scales = product.scales;
  size_t blocks_left_in_group = product.first_group_blocks;
  const size_t end = product.blocks * kRuns;
  for (size_t index = 0; index < end; steps += kPeriod * kBytes * kStripRows) {
    SNUG_UNROLL
    for (uint32_t phase = 0; phase < kPeriod; ++phase) {
      if (index == end) break;
      SNUG_NO_UNROLL
      for (size_t row = 0; row < kStripRows; row += Lanes::kCount) {
        const StripBlock<Lanes> block{steps + 4 * row, phase * kBytes};
        // All at once, since a block's runs share most of that work.
        RunScales<Lanes> of_runs[kRuns];
        SNUG_UNROLL
        for (uint32_t run = 0; run < kRuns; ++run) {
          if constexpr (Format::kLayout.has_scales_outside) {
            of_runs[run].scale = load<Floats>(scales + row) * Format::kUnit;
          } else {
            of_runs[run].scale = Format::scale(block, run);
          }
          if constexpr (Format::kLayout.has_offsets) of_runs[run].offset = Format::offset(block, run);
        }
        for (uint32_t run = 0; run < kRuns; ++run) {
          SNUG_UNROLL
          for (size_t at = 0; at < kShareBytes; at += kStepBytes)
            __builtin_prefetch(ahead + index * kRunBytes + row * kBytes + run * kShareBytes + at);
          visit(block, run, of_runs[run], index + run, row);
        }
      }
      index += kRuns;
      if (Format::kLayout.has_scales_outside && --blocks_left_in_group == 0) {
        scales += kStripRows;
        blocks_left_in_group = product.group_blocks;
      }
    }
  }
}

template <typename Lanes, typename Format, bool kIsOneToken = false>
void multiply_blocks(const BlockProduct& product) {
  using Floats = typename Lanes::Floats;
  if constexpr (!kIsOneToken && !Format::kLayout.is_float && Lanes::kAccumulators <= 16) {
    if (product.tokens == 1) return multiply_blocks<Lanes, Format, true>(product);
  }
  constexpr size_t kStagedBytes = staged_run_bytes(Format::kLayout);
  // Rows of the output may be a power of two apart, and would then evict one another from the cache.
  alignas(kStepBytes) float sums[BlockProduct::kMostTokens * kStripRows];
  for (size_t token = 0; token < product.tokens; ++token) {
    SNUG_UNROLL
    for (size_t row = 0; row < kStripRows; row += Lanes::kCount) {
      store(product.accumulate ? load<Floats>(product.out + token * product.out_stride + row) : Floats{},
            sums + token * kStripRows + row);
    }
  }
  const RunTokens all{product.x, product.x_stride_bytes, sums, sums + product.tokens * kStripRows};
  for_each_run<Lanes, Format>(product, [all](StripBlock<Lanes> block, [[maybe_unused]] uint32_t run,
                                             const RunScales<Lanes>& scales, size_t index,
                                             size_t row) SNUG_INLINE_LAMBDA {
    const RunTokens tokens{all.x + index * kStagedBytes, all.x_stride_bytes, all.sums + row, all.sums_end};
    if constexpr (Format::kLayout.is_float) {
      multiply_float_run<Lanes, Format>(block, scales.scale, tokens);
    } else {
      multiply_code_run<Lanes, Format, kIsOneToken>(block, run, scales, tokens);
    }
  });
  for (size_t token = 0; token < product.tokens; ++token)
    std::memcpy(product.out + token * product.out_stride, sums + token * kStripRows, kStepBytes);
}

// The same bits as the plain decoder.
template <typename Lanes, typename Format>
void dequantise_blocks(const BlockProduct& product) {
  using Floats = typename Lanes::Floats;
  float* const out = product.out;
  for_each_run<Lanes, Format>(product, [out](StripBlock<Lanes> block, [[maybe_unused]] uint32_t run,
                                             const RunScales<Lanes>& scales, size_t index,
                                             size_t row) SNUG_INLINE_LAMBDA {
    constexpr uint32_t kInputs = Format::kLayout.run_inputs;
    float* const to = out + index * kInputs * kStripRows + row;
    if constexpr (Format::kLayout.is_float) {
      SNUG_UNROLL
      for (uint32_t i = 0; i < kInputs; ++i)
        store(scales.scale * Format::value(block, i), to + i * kStripRows);
    } else {
      typename Lanes::Words codes[kInputs / 4];
      SNUG_UNROLL
      for (uint32_t i = 0; i < kInputs; i += 4) codes[i / 4] = Format::codes(block, run, i);
      SNUG_NO_UNROLL
      for (uint32_t i = 0; i < kInputs; i += 4) {
        SNUG_UNROLL
        for (uint32_t byte = 0; byte < 4; ++byte) {
          const uint32_t input = Format::kLayout.is_interleaved ? i / 8 * 8 + 2 * byte + i / 4 % 2 : i + byte;
          const Floats weight =
              scales.scale * to_floats<Lanes>((codes[i / 4] >> (8 * byte) & 255U) - Format::kLayout.zero);
          store(Format::kLayout.has_offsets ? weight + scales.offset : weight, to + input * kStripRows);
        }
      }
    }
  });
}

template <typename Lanes, typename... Formats>
const BlockKernels::Multiply* block_multipliers(blocks::List<Formats...> /*list*/) {
  static constexpr BlockKernels::Multiply kAll[] = {multiply_blocks<Lanes, Formats>...};
  return kAll;
}

template <typename Lanes, typename... Formats>
BlockKernels block_kernels(blocks::List<Formats...> list) {
  static constexpr BlockKernels::Multiply kDequantisers[] = {dequantise_blocks<Lanes, Formats>...};
  return {pack_output_major<ByteFormat<Lanes>>,
          stage_for_blocks<Lanes>,
          spread_scales<Lanes>,
          narrow<Lanes>,
          block_multipliers<Lanes>(list),
          kDequantisers};
}

}  // namespace snug::cpu
