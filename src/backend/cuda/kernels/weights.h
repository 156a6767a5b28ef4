#pragma once

#include "backend/cuda/kernels/simt.h"

// From stored bits to the registers of mma, for every kernel that reads weights.
//
// Of a step, lane 4g + p has 16 registers. Register r holds inputs 8 (r / 2) + 2p and the next, of row
// g + 8 (r % 2).
namespace snug::cuda {

inline constexpr int kStepRegisters = 16;

SNUG_DEVICE uint32_t word_of(const Vector& vector, int index) {
  return index == 0 ? vector.x : index == 1 ? vector.y : index == 2 ? vector.z : vector.w;
}

SNUG_DEVICE constexpr uint32_t high_vectors(Form form) { return form == Form::f32 ? 6 : 2; }

// The lowest of a packed row's 16 exponents, where bf16 has it.
SNUG_DEVICE uint32_t packing_base(uint32_t top) { return (larger(top, 15U) - 15) << 7; }

// The highest exponents of a lane's two rows in one tile.
struct Tops {
  uint32_t of[2];

  SNUG_DEVICE void load(const Matrix& matrix, uint32_t tile) {
    SNUG_UNROLL
    for (int half = 0; half < 2; ++half)
      of[half] = matrix.tops[tile * kTileRows + lane_number() / 4 + 8 * half];
  }
};

// Each lane holds one of the slice's fixes.
SNUG_DEVICE uint32_t load_fix(const Matrix& matrix, uint32_t tile, uint32_t slice) {
  return matrix.fixes[(size_t{tile} * matrix.slices + slice) * kFixesPerSlice + lane_number()];
}

SNUG_DEVICE void apply_fixes(uint32_t (&registers)[kStepRegisters], uint32_t own_fix,
                             uint32_t step_in_slice) {
  for (uint32_t due = ballot(own_fix >> 26 == step_in_slice + 1); due != 0; due &= due - 1) {
    const uint32_t fix = shuffle(own_fix, lowest_bit(due));
    const uint32_t flip = (fix >> 21 & 31) == lane_number() ? (fix & 0xffff) << (fix >> 16 & 1) * 16 : 0;
    SNUG_UNROLL
    for (int r = 0; r < kStepRegisters; ++r)
      registers[r] ^= (fix >> 17 & 15) == static_cast<uint32_t>(r) ? flip : 0;
  }
}

template <Form kForm>
struct StoredStep {
  static constexpr int kHigh = high_vectors(kForm);

  Vector vectors[kHigh + (kForm == Form::top_bytes ? 0 : kForm == Form::packed ? 1 : 2)];

  SNUG_DEVICE void load(const Matrix& matrix, uint32_t tile, uint32_t step) {
    const size_t index = size_t{tile} * matrix.steps + step;
    SNUG_UNROLL
    for (int i = 0; i < kHigh; ++i)
      vectors[i] = load_once(matrix.high + (index * kHigh + i) * 32 + lane_number());
    if constexpr (kForm != Form::top_bytes)
      vectors[kHigh] = load_once(matrix.low + index * 32 + lane_number());
    if constexpr (!reads_packed(kForm))
      vectors[kHigh + 1] = load_once(matrix.extra + index * 32 + lane_number());
  }

  // A pair of 16-bit weights. A packed one may still need its fix.
  [[nodiscard]] SNUG_DEVICE uint32_t pair(int r, const Tops& tops) const {
    if constexpr (!reads_packed(kForm)) {
      return word_of(vectors[r / 4], r % 4);
    } else if constexpr (kForm == Form::top_bytes) {
      // The missing four bits are taken to be in the middle of their range.
      const uint32_t top = word_of(vectors[r / 8], r / 2 % 4) << r % 2 * 8;
      return ((top >> 4 & 0x07f007f0) | (top & 0x80008000)) + (packing_base(tops.of[r % 2]) + 8) * 0x10001;
    } else {
      const uint32_t top = word_of(vectors[r / 8], r / 2 % 4) << r % 2 * 8;
      const uint32_t low = word_of(vectors[2], r / 4);
      const uint32_t rest = r % 4 == 0 ? low << 4 : low >> (r % 4 * 4 - 4);
      const uint32_t both = (top & 0xff00ff00) | (rest & 0x00ff00ff);
      return ((both >> 4 & 0x07ff07ff) | (both & 0x80008000)) + packing_base(tops.of[r % 2]) * 0x10001;
    }
  }

  // Of f32.
  [[nodiscard]] SNUG_DEVICE float number(int r, int half) const {
    return float_of(word_of(vectors[r / 2], r % 2 * 2 + half));
  }
};

// One step as mma takes it. With `kAsF16`, bf16 is scaled into f16, which is exact down to 2^-32 of the row's
// largest weight. f32 is scaled likewise, and split into two f16.
template <Form kForm, bool kAsF16>
struct Operands {
  static constexpr bool kIsScaled = kForm == Form::f32 || (kAsF16 && kForm != Form::f16);

  uint32_t first[kStepRegisters];
  uint32_t second[kForm == Form::f32 ? kStepRegisters : 1];

  SNUG_DEVICE void unpack(const StoredStep<kForm>& stored, const Tops& tops, const Matrix& /*matrix*/) {
    SNUG_UNROLL
    for (int r = 0; r < kStepRegisters; ++r) {
      if constexpr (kForm == Form::f32) {
        const float scale = scale_into_f16(tops.of[r % 2]);
        const float left = stored.number(r, 0) * scale;
        const float right = stored.number(r, 1) * scale;
        first[r] = to_f16_pair(left, right);
        second[r] = to_f16_pair(left - from_f16(first[r] & 0xffff), right - from_f16(first[r] >> 16));
      } else {
        first[r] = stored.pair(r, tops);
      }
    }
  }

  // Apart from the above, so that the next load can start in between.
  SNUG_DEVICE void finish(const Tops& tops, uint32_t own_fix, uint32_t step_in_slice) {
    if constexpr (kForm == Form::packed) apply_fixes(first, own_fix, step_in_slice);
    if constexpr (kIsScaled && kForm != Form::f32) {
      SNUG_UNROLL
      for (int r = 0; r < kStepRegisters; ++r) {
        const float scale = scale_into_f16(tops.of[r % 2]);
        first[r] = to_f16_pair(float_of(first[r] << 16) * scale, float_of(first[r] & 0xffff0000) * scale);
      }
    }
  }
};

}  // namespace snug::cuda
