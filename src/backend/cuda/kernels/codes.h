#pragma once

#include "backend/cuda/kernels/raw_blocks.h"
#include "backend/cuda/kernels/weights.h"

// From a quantised matrix to the registers of mma. See Coding. Every form works a weight out in f16 as
// level * scale + offset, rounded once, so any two that can read a matrix give the same bits.
//
// A step has four runs of 16 inputs. Word j of a lane's codes is for run j / 2 of row g + 8 (j % 2). Its
// bytes 0 and 2 make that row's first register, and 1 and 3 its second.
namespace snug::cuda {

inline constexpr uint32_t kBothHalves = 0x10001;
inline constexpr uint32_t kF16Of1024 = 0x6400;  // Its lowest bit is worth 1.
inline constexpr uint32_t kF16Of64 = 0x5400;    // Its fifth bit is worth 1.
inline constexpr uint32_t kF16Sign = 0x8000;
inline constexpr uint32_t kFactorZero = 128;

// Where in a step's bytes the planes of two bits and of one start. That of four, or of eight, comes first.
SNUG_DEVICE uint32_t two_bits_start(uint32_t bits) { return (bits & 4) * 128; }
SNUG_DEVICE uint32_t one_bit_start(uint32_t bits) { return (bits & 6) * 128; }

SNUG_DEVICE uint32_t group_of_run(const ScalePlane& plane, uint32_t run) {
  return smaller(static_cast<uint32_t>(uint64_t{2 * run} * plane.reciprocal >> 32), plane.groups - 1);
}

// Of the pair for rows g and g + 8.
SNUG_DEVICE size_t pair_index(const ScalePlane& plane, uint32_t tile, uint32_t group, uint32_t part,
                              uint32_t g) {
  return size_t{tile} * (plane.groups * plane.parts * 8) + ((group * plane.parts + part) * 8 + g);
}

// Bytes 0 and 2, as f16.
SNUG_DEVICE uint32_t integer_pair(uint32_t bytes, uint32_t zero) {
  return add_pairs(and_or(bytes, 0x00ff00ff, kF16Of1024 * kBothHalves),
                   (kF16Sign + kF16Of1024 + zero) * kBothHalves);
}
// Bytes 1 and 3, over 256. See encoding/fp8.h.
SNUG_DEVICE uint32_t fp8_pair(uint32_t bytes) { return and_or(bytes >> 1, 0x3f803f80, bytes & 0x80008000); }

// A lane fetches one number of each step for its two rows, and four lanes share them: either a scale for each
// run, or a scale and an offset for each two.
template <Form kForm>
SNUG_DEVICE bool shares_offsets(const Coding& coding) {
  return kForm == Form::nibbles || (kForm == Form::bytes && coding.has_offsets != 0);
}

template <Form kForm>
  requires(is_coded(kForm))
struct StoredStep<kForm> {
  Vector first;   // The plane of four bits, or words 0 to 3 of eight.
  Vector second;  // Words 4 to 7. Or the planes of two bits, in x and y, and of one.
  uint32_t units, factors;
  uint32_t tile, step;

  SNUG_DEVICE void load(const Matrix& matrix, uint32_t own_tile, uint32_t own_step) {
    tile = own_tile;
    step = own_step;
    if constexpr (kForm == Form::general) {
      fetch_ahead(matrix);
    } else {
      load_codes(matrix);
      load_numbers(matrix);
    }
  }

  SNUG_DEVICE void load_codes(const Matrix& matrix) {
    const uint32_t bits = kForm == Form::nibbles || kForm == Form::levels ? 4 : matrix.coding.bits;
    const Vector* const start = codes(matrix, bits);
    const auto* const words = reinterpret_cast<const uint32_t*>(start);
    if constexpr (kForm == Form::nibbles || kForm == Form::levels) {
      first = load_once(start + lane_number());
      return;
    }
    first = second = {};
    load_once_if(bits >= 4, first, start + lane_number());
    load_once_if(bits == 8, second, start + 32 + lane_number());
    load_once_if((bits & 2) != 0, second.x, second.y, words + two_bits_start(bits) / 4 + 2 * lane_number());
    load_once_if((bits & 1) != 0, second.z, words + one_bit_start(bits) / 4 + lane_number());
  }

  // Of the tile's first row.
  [[nodiscard]] SNUG_DEVICE const uint32_t* block(const Matrix& matrix) const {
    return reinterpret_cast<const uint32_t*>(matrix.high) +
           (size_t{tile} * matrix.steps + step) / 4 * matrix.coding.block_words * kTileRows;
  }

  [[nodiscard]] SNUG_DEVICE uint32_t code_word(uint32_t bits, int j) const {
    if (bits == 8) return word_of(j < 4 ? first : second, j % 4);
    const uint32_t four = word_of(first, j / 2) >> j % 2 * 4 & 0x0f0f0f0f;
    const uint32_t two = word_of(second, j / 4) >> j % 4 * 2 & 0x03030303;
    return four + two * (1U << (bits & 4)) + (second.z >> j & 0x01010101) * (1U << (bits & 6));
  }

 private:
  // `general` has no registers to spare, and so reads its bytes only when it needs them. This brings them to
  // the second cache: a step of codes, or a block and the next.
  SNUG_DEVICE void fetch_ahead(const Matrix& matrix) const {
    const Coding& coding = matrix.coding;
    const bool has_blocks = coding.kind == Coding::Kind::blocks;
    const uint32_t blocks = step % 2 != 0 ? 0 : step + 4 < matrix.steps ? 2 : 1;
    if (lane_number() * 32 >= (has_blocks ? blocks * coding.block_words * kTileRows : coding.bits * 32))
      return;
    const void* const start =
        has_blocks ? static_cast<const void*>(block(matrix)) : codes(matrix, coding.bits);
    prefetch(static_cast<const std::byte*>(start) + lane_number() * 128);
  }

  [[nodiscard]] SNUG_DEVICE const Vector* codes(const Matrix& matrix, uint32_t bits) const {
    return matrix.high + size_t{tile} * matrix.steps * bits * 8 + size_t{step} * (bits * 8);
  }

  SNUG_DEVICE void load_numbers(const Matrix& matrix) {
    const Coding& coding = matrix.coding;
    const uint32_t part = shares_offsets<kForm>(coding) ? lane_number() % 2 : 0;
    const uint32_t run = 4 * step + lane_number() % 4;
    const uint32_t g = lane_number() / 4;
    // All but the last term of each address is the same for every step.
    const auto pair_in = [&]<typename Pair>(const Pair* pairs, const ScalePlane& plane, uint32_t own_part) {
      const Pair* const start = pairs + pair_index(plane, tile, 0, own_part, g);
      return start + size_t{group_of_run(plane, run)} * (plane.parts * 8);
    };
    units = load_early(pair_in(reinterpret_cast<const uint32_t*>(matrix.low), coding.units,
                               smaller(part, coding.units.parts - 1)));
    const uint32_t factor_part = part - coding.first_factor_part;
    const bool has_factor = factor_part < coding.factors.parts;
    factors = (part == 0 || coding.has_offsets != 0 ? kFactorZero + 1 : kFactorZero) * 0x101;
    load_early_if(
        has_factor, factors,
        pair_in(reinterpret_cast<const uint16_t*>(coding.factors.parts > 0 ? matrix.extra : matrix.low),
                coding.factors, has_factor ? factor_part : 0));
  }
};

template <Form kForm>
  requires(is_coded(kForm))
struct Operands<kForm, true> {
  static constexpr bool kIsScaled = true;

  uint32_t first[kStepRegisters];

  SNUG_DEVICE void unpack(const StoredStep<kForm>& stored, const Tops& tops, const Matrix& matrix) {
    const Coding& coding = matrix.coding;
    if constexpr (kForm == Form::general) {
      if (coding.kind == Coding::Kind::blocks) return unpack_blocks(stored, tops, matrix);
      StoredStep<kForm> loaded{.tile = stored.tile, .step = stored.step};
      loaded.load_codes(matrix);
      unpack_bytes(loaded, coding);
      scale_each(stored, tops, matrix);
    } else {
      uint32_t factors = integer_pair(permute_bytes(stored.factors, 0, 0x4140), kFactorZero);
      if constexpr (kForm == Form::nibbles) {
        unpack_nibbles(stored.first, coding.zero);
      } else if constexpr (kForm == Form::bytes) {
        unpack_bytes(stored, coding);
      } else if (coding.kind == Coding::Kind::e2m1) {
        unpack_e2m1(stored.first);
        factors = fp8_pair(permute_bytes(stored.factors, 0, 0x1404));
      } else {
        unpack_by_table(stored.first, reinterpret_cast<const Vector*>(matrix.fixes));
      }
      const uint32_t own = multiply_pairs(stored.units, factors);
      const uint32_t numbers[4] = {from_lane(own, 0), from_lane(own, 1), from_lane(own, 2),
                                   from_lane(own, 3)};
      const bool has_offsets = shares_offsets<kForm>(coding);
      SNUG_UNROLL
      for (int run = 0; run < 4; ++run)
        scale_run(run, has_offsets ? numbers[run & 2] : numbers[run], has_offsets ? numbers[run | 1] : 0);
    }
  }

  SNUG_DEVICE static void finish(const Tops& /*tops*/, uint32_t /*own_fix*/, uint32_t /*step_in_slice*/) {}

 private:
  // Of the four that have the same rows.
  SNUG_DEVICE static uint32_t from_lane(uint32_t value, uint32_t p) {
    return shuffle(value, (lane_number() & 28) | p);
  }

  SNUG_DEVICE void scale_run(int run, uint32_t scales, uint32_t offsets) {
    SNUG_UNROLL
    for (int r = 4 * run; r < 4 * run + 4; ++r)
      first[r] = fma_pairs(first[r], half_twice(scales, r % 2), half_twice(offsets, r % 2));
  }

  // The high nibbles need no shift, as they land where 64 has its units.
  SNUG_DEVICE void unpack_nibbles(const Vector& codes, uint32_t zero) {
    SNUG_UNROLL
    for (int r = 0; r < kStepRegisters; ++r) {
      const uint32_t base = (r % 2 == 0 ? kF16Of1024 : kF16Of64) * kBothHalves;
      first[r] = add_pairs(and_or(word_of(codes, r / 4) >> r / 2 % 2 * 8, 0x000f000fU << r % 2 * 4, base),
                           base + (kF16Sign + (zero << r % 2 * 4)) * kBothHalves);
    }
  }

  // As the lowest exponents of f16, and so over 2^14.
  SNUG_DEVICE void unpack_e2m1(const Vector& codes) {
    SNUG_UNROLL
    for (int r = 0; r < kStepRegisters; ++r) {
      const uint32_t on_top = word_of(codes, r / 4) << (12 - r % 4 * 4);
      const uint32_t moved = r % 4 < 3 ? word_of(codes, r / 4) << (9 - r % 4 * 4) : on_top >> 3;
      first[r] = and_or(moved, 0x0e000e00, on_top & 0x80008000);
    }
  }

  // Here alone a word's nibbles are in the order of the registers' halves. The table has the low bytes of
  // sixteen f16, and then the high.
  SNUG_DEVICE void unpack_by_table(const Vector& codes, const Vector* table) {
    const Vector lows = table[0];
    const Vector highs = table[1];
    SNUG_UNROLL
    for (int r = 0; r < kStepRegisters; r += 2) {
      const uint32_t four = word_of(codes, r / 4) >> r % 4 * 8;
      const uint32_t low = choose_bytes(lows, four);
      const uint32_t high = choose_bytes(highs, four);
      first[r] = permute_bytes(low, high, 0x5140);
      first[r + 1] = permute_bytes(low, high, 0x7362);
    }
  }

  SNUG_DEVICE void unpack_word(int j, uint32_t word, uint32_t zero) {
    first[j / 2 * 4 + j % 2] = integer_pair(word, zero);
    first[j / 2 * 4 + j % 2 + 2] = integer_pair(word >> 8, zero);
  }

  SNUG_DEVICE void unpack_bytes(const StoredStep<kForm>& stored, const Coding& coding) {
    if (kForm == Form::bytes && coding.kind == Coding::Kind::fp8) {
      SNUG_UNROLL
      for (int r = 0; r < kStepRegisters; ++r)
        first[r] = fp8_pair(stored.code_word(8, r / 4 * 2 + r % 2) << (r % 4 < 2 ? 8 : 0));
      return;
    }
    uint32_t words[8];
    if (coding.bits == 8) {
      SNUG_UNROLL
      for (int j = 0; j < 8; ++j) words[j] = stored.code_word(8, j);
    } else {
      SNUG_UNROLL
      for (int j = 0; j < 8; ++j) words[j] = stored.code_word(coding.bits % 8, j);
    }
    SNUG_UNROLL
    for (int j = 0; j < 8; ++j) unpack_word(j, words[j], coding.zero);
  }

  // Puts a row's eight registers through `change`, for one row and then the other. The loop is kept, since
  // its body is long.
  template <typename Change>
  SNUG_DEVICE void for_each_row(const Change& change) {
    SNUG_UNROLL_BY(1)
    for (uint32_t half = 0; half < 2; ++half) {
      uint32_t own[8];
      SNUG_UNROLL
      for (int i = 0; i < 8; ++i) own[i] = first[2 * i];
      change(half, own);
      SNUG_UNROLL
      for (int i = 0; i < 8; ++i) {
        first[2 * i] = first[2 * i + 1];
        first[2 * i + 1] = own[i];
      }
    }
  }

  // Each input has its own group, from the list of the row's band.
  SNUG_DEVICE void scale_each(const StoredStep<kForm>& stored, const Tops& tops, const Matrix& matrix) {
    const Coding& coding = matrix.coding;
    for_each_row([&](uint32_t half, uint32_t(&registers)[8]) {
      const uint32_t band = (half == 0 ? tops.of[0] : tops.of[1]) >> kTopBits;
      const Vector* const list = reinterpret_cast<const Vector*>(matrix.fixes + kLevelWords) +
                                 ((size_t{band} * matrix.steps + stored.step) * 4 + lane_number() % 4) * 2;
      const Vector groups[2] = {list[0], list[1]};
      const size_t start = 2 * pair_index(coding.units, stored.tile, 0, 0, lane_number() / 4) + half;
      const uint16_t* const units = reinterpret_cast<const uint16_t*>(matrix.low) + start;
      uint32_t scales[8];
      SNUG_UNROLL
      for (int i = 0; i < 8; ++i) {
        const uint32_t both = word_of(groups[i / 4], i % 4);
        scales[i] = units[(both & 0xffff) * kTileRows] | uint32_t{units[(both >> 16) * kTileRows]} << 16;
      }
      SNUG_UNROLL
      for (int i = 0; i < 8; ++i) {
        uint32_t factors = kFactorZero * kBothHalves;
        if (coding.has_offsets != 0) {
          const uint8_t* const bytes = reinterpret_cast<const uint8_t*>(matrix.extra) + start;
          const uint32_t both = word_of(groups[i / 4], i % 4);
          factors = bytes[(both & 0xffff) * kTileRows] | uint32_t{bytes[(both >> 16) * kTileRows]} << 16;
        }
        registers[i] =
            fma_pairs(registers[i], scales[i], multiply_pairs(scales[i], integer_pair(factors, kFactorZero)));
      }
    });
  }

  // Each of four lanes has four words, and gets the others' words of its own number.
  SNUG_DEVICE static void transpose(uint32_t (&words)[4]) {
    SNUG_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      const uint32_t distance = i < 2 ? 1 : 2;
      const uint32_t low = i < 2 ? 2 * i : i - 2;
      const bool is_high = (lane_number() & distance) != 0;
      const uint32_t taken = shuffle(is_high ? words[low] : words[low + distance], lane_number() ^ distance);
      words[low] = is_high ? taken : words[low];
      words[low + distance] = is_high ? words[low + distance] : taken;
    }
  }

  // A lane decodes one run of each of its rows, and deals the codes out.
  SNUG_DEVICE void unpack_blocks(const StoredStep<kForm>& stored, const Tops& tops, const Matrix& matrix) {
    const Coding& coding = matrix.coding;
    SNUG_UNROLL
    for (uint32_t& own : first) own = 0;
    for_each_row([&](uint32_t half, uint32_t(&registers)[8]) {
      const RawRun run = read_raw_run(coding.block_format,
                                      {{}, stored.block(matrix) + lane_number() / 4 + 8 * half, matrix.fixes},
                                      stored.step % 4 * 4 + lane_number() % 4);
      const float into_f16 = scale_into_f16((half == 0 ? tops.of[0] : tops.of[1]) & kTopMask);
      const uint32_t own = to_f16_pair(run.scale * into_f16, run.offset * into_f16);
      uint32_t words[4];
      SNUG_UNROLL
      for (int p = 0; p < 4; ++p)
        words[p] = permute_bytes(run.codes[p / 2], run.codes[2 + p / 2], p % 2 == 0 ? 0x5140 : 0x7362);
      transpose(words);
      SNUG_UNROLL
      for (int q = 0; q < 4; ++q) {
        const uint32_t numbers = from_lane(own, q);
        SNUG_UNROLL
        for (int i = 0; i < 2; ++i)
          registers[2 * q + i] = fma_pairs(integer_pair(words[q] >> 8 * i, coding.zero),
                                           half_twice(numbers, 0), half_twice(numbers, 1));
      }
    });
  }
};

}  // namespace snug::cuda
