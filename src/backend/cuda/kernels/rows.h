#pragma once

#include "backend/cuda/kernels/simt.h"

// Reading and writing the rows that pass between kernels.
namespace snug::cuda {

SNUG_DEVICE const float* address_of(const Source& source, uint32_t row, uint32_t column) {
  if (column >= source.count) column = column / source.count * source.period + column % source.count;
  return source.data + size_t{row} * source.stride + column;
}

SNUG_DEVICE float read(const Source& source, uint32_t row, uint32_t column) {
  return *address_of(source, row, column);
}

SNUG_DEVICE float read_or(const Source& source, uint32_t row, uint32_t column, float absent) {
  return source.data != nullptr ? read(source, row, column) : absent;
}

// The row of the whole pass that one of a step's is.
SNUG_DEVICE uint32_t row_in_pass(const PassHeader* pass, uint32_t is_narrow, uint32_t row) {
  return is_narrow != 0 ? pass->logit_row_numbers[row] : row;
}

SNUG_DEVICE size_t staged_index(const Target& target, uint32_t row, uint32_t column) {
  const uint32_t k = column % kStepInputs;
  // wgmma reads blocks of 8 tokens by 8 inputs from shared memory. For mma, a lane loads 8 inputs at once.
  if (target.is_wide != 0) {
    const size_t step = size_t{row / kWideTokens} * target.stride + column / kStepInputs;
    return step * kWideTokens * kStepInputs + row % kWideTokens / 8 * 512 + k / 8 * 64 + row % 8 * 8 + k % 8;
  }
  const size_t step = size_t{row / 8} * target.stride + column / kStepInputs;
  return ((step * 2 + k / 32) * 32 + row % 8 * 4 + k % 8 / 2) * 8 + k % 32 / 8 * 2 + k % 2;
}

// For floats and bf16, which need no scale.
SNUG_DEVICE void write(const Target& target, uint32_t row, uint32_t column, float value) {
  if (target.format == Format::floats) {
    static_cast<float*>(target.data)[size_t{row} * target.stride + column] = value;
  } else {
    static_cast<uint16_t*>(target.data)[staged_index(target, row, column)] = to_bf16(value);
  }
}

SNUG_DEVICE void write_f16(const Target& target, uint32_t row, uint32_t column, float scaled) {
  uint16_t* const at = static_cast<uint16_t*>(target.data) + staged_index(target, row, column);
  const uint32_t first = to_f16(scaled);
  *at = first;
  if (target.format == Format::f16_pair) at[target.plane_halves] = to_f16(scaled - from_f16(first));
}

SNUG_DEVICE Rotation rotation_at(const RopePair& pair, uint32_t coordinate, bool is_long) {
  const float angle = static_cast<float>(coordinate) * (is_long ? pair.long_frequency : pair.frequency);
  return {cosf(angle) * pair.magnitude, sinf(angle) * pair.magnitude};
}

SNUG_DEVICE float logistic(float x) { return 1 / (1 + expf(-x)); }

SNUG_DEVICE float activate(const ActivationCurve& curve, float x) {
  using Kind = ActivationCurve::Kind;
  if (curve.kind == Kind::logistic)
    return quick_divide(x, 1 + power_of_two(-kLog2E * x * (curve.linear + curve.cubic * x * x)));
  if (curve.kind == Kind::gelu) return 0.5F * x * (1 + erff(x * 0.70710678F));
  return curve.kind == Kind::relu && x < 0 ? 0 : x;
}

SNUG_DEVICE float activate(const ActivationCurve& curve, float gate, float factor) {
  if (curve.limit != 0) {
    gate = smaller(gate, curve.limit);
    factor = limited(factor, curve.limit) + curve.factor_offset;
  }
  return activate(curve, gate) * factor;
}

// limit * tanh(x / limit)
SNUG_DEVICE float capped(float x, float limit) { return limit * tanhf(quick_divide(x, limit)); }

}  // namespace snug::cuda
