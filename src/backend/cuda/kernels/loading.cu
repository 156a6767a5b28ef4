// Laying a checkpoint's tensors out as weights.h reads them. A matrix starts as zeros, and each part adds its
// own bits, so parts may end anywhere and share a tile.

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/weights.h"

namespace snug::cuda {
namespace {

// In the matrix's form, and so rounded if the user asked for a narrower one.
SNUG_DEVICE uint32_t stored_bits(const LayOutArguments& in, uint32_t output, uint32_t input) {
  const size_t index = size_t{output} * in.output_stride + size_t{input} * in.input_stride;
  if (in.stored_form != Form::f32) return reinterpret_cast<const uint16_t*>(in.stored)[index];
  const float value = reinterpret_cast<const float*>(in.stored)[index];
  return in.form == Form::f32 ? bits_of(value) : in.form == Form::f16 ? to_finite_f16(value) : to_bf16(value);
}

SNUG_KERNEL(32, 1) measure(SNUG_ARGUMENTS LayOutArguments in) {
  uint32_t top = 0;
  SNUG_UNROLL_BY(8)
  for (uint32_t input = lane_number(); input < in.inputs; input += 32)
    top = larger(top, stored_bits(in, block_x(), input) >> (in.form == Form::f32 ? 23 : 7) & 0xff);
  top = across_lanes(top, Highest());
  const uint32_t output = in.first_output + block_x();
  uint32_t& known =
      in.matrix.tops[in.first_row + (in.is_interleaved != 0 ? output / 8 * kTileRows + output % 8 : output)];
  if (lane_number() == 0) known = larger(known, top);
}

// Counted from the part's first. Beyond its last if the row is not the part's.
SNUG_DEVICE uint32_t output_in_row(const LayOutArguments& in, uint32_t row) {
  if (row < in.first_row) return kNone;
  row -= in.first_row;
  if (in.is_interleaved == 0) return row - in.first_output;
  return row % kTileRows < 8 ? row / kTileRows * 8 + row % 8 - in.first_output : kNone;
}

SNUG_DEVICE void add_bits(Vector* to, const uint32_t* words) {
  const Vector old = *to;
  *to = {old.x | words[0], old.y | words[1], old.z | words[2], old.w | words[3]};
}

// One lane's share of a step. Its weight i is half i % 2 of register i / 2.
struct Share {
  const LayOutArguments& in;
  uint32_t outputs[2];
  uint32_t bases[2];
  uint32_t step;

  // False if the part lacks it.
  SNUG_DEVICE bool read(uint32_t i, uint32_t& bits) const {
    const uint32_t output = i / 2 % 2 == 0 ? outputs[0] : outputs[1];
    const uint32_t input = step * kStepInputs + i / 4 * 8 + lane_number() % 4 * 2 + i % 2 - in.first_input;
    if (output >= in.outputs || input >= in.inputs) return false;
    bits = stored_bits(in, output, input);
    return true;
  }

  // Returns a bit for each weight that needs a fix.
  template <Form kForm>
  SNUG_DEVICE uint32_t lay_out(uint32_t tile) const {
    constexpr int kHigh = high_vectors(kForm);
    uint32_t words[4 * (kHigh + 2)] = {};
    uint32_t below = 0;
    SNUG_UNROLL
    for (int i = 0; i < 2 * kStepRegisters; ++i) {
      const int r = i / 2;
      const int shift = i % 2 * 16;
      uint32_t bits = 0;
      if (!read(i, bits)) continue;
      if constexpr (kForm == Form::f32) {
        words[i] = bits;
      } else if constexpr (kForm == Form::packed) {
        const bool is_below = (bits & 0x7fff) < bases[r % 2];
        const uint32_t offset = is_below ? 0 : (bits & 0x7fff) - bases[r % 2];
        below |= is_below ? 1U << i : 0;
        words[r / 2] |= ((bits >> 8 & 0x80) | offset >> 4) << (shift + (r % 2 == 0 ? 8 : 0));
        words[8 + r / 4] |= (offset & 15) << (shift + r % 4 * 4);
      } else {
        words[r] |= bits << shift;
      }
    }
    const size_t index = size_t{tile} * in.matrix.steps + step;
    SNUG_UNROLL
    for (int i = 0; i < kHigh; ++i)
      add_bits(in.matrix.high + (index * kHigh + i) * 32 + lane_number(), words + 4 * i);
    add_bits(in.matrix.low + index * 32 + lane_number(), words + 4 * kHigh);
    if (kForm != Form::packed) add_bits(in.matrix.extra + index * 32 + lane_number(), words + 4 * kHigh + 4);
    return below;
  }

  SNUG_DEVICE void write_fixes(uint32_t below, uint32_t step_in_slice, uint32_t* fixes,
                               uint32_t count) const {
    for (; below != 0; below &= below - 1, ++count) {
      const uint32_t i = lowest_bit(below);
      uint32_t bits = 0;
      read(i, bits);
      const uint32_t flip = (bits & 0x7fff) ^ (i / 2 % 2 == 0 ? bases[0] : bases[1]);
      if (count < kFixesPerSlice) {
        fixes[count] = (step_in_slice + 1) << 26 | lane_number() << 21 | i << 16 | flip;
      } else {
        *in.has_overflowed = 1;
      }
    }
  }
};

SNUG_KERNEL(32, 1) lay_out(SNUG_ARGUMENTS LayOutArguments in) {
  const Matrix& matrix = in.matrix;
  const uint32_t tile = in.first_tile + block_x();
  const uint32_t row = tile * kTileRows + lane_number() / 4;
  Tops tops{};
  tops.load(matrix, tile);
  Share share{in,
              {output_in_row(in, row), output_in_row(in, row + 8)},
              {packing_base(tops.of[0]), packing_base(tops.of[1])},
              0};
  const uint32_t start = block_y() * matrix.slice_steps;
  const uint32_t end =
      smaller(start + matrix.slice_steps, (in.first_input + in.inputs + kStepInputs - 1) / kStepInputs);
  uint32_t fix_count =
      in.form == Form::packed ? bit_count(ballot(load_fix(matrix, tile, block_y()) != 0)) : 0;
  for (share.step = larger(start, in.first_input / kStepInputs); share.step < end; ++share.step) {
    if (in.form == Form::f32) {
      share.lay_out<Form::f32>(tile);
    } else if (in.form != Form::packed) {
      share.lay_out<Form::bf16>(tile);
    } else {
      const uint32_t below = share.lay_out<Form::packed>(tile);
      uint32_t* const fixes = matrix.fixes + (size_t{tile} * matrix.slices + block_y()) * kFixesPerSlice;
      for (uint32_t due = ballot(below != 0); due != 0 && fix_count <= kFixesPerSlice; due &= due - 1) {
        if (lane_number() == lowest_bit(due)) share.write_fixes(below, share.step - start, fixes, fix_count);
        fix_count += shuffle(bit_count(below), lowest_bit(due));
      }
    }
  }
}

}  // namespace

Kernel<LayOutArguments> measure_kernel() { return {measure, 32}; }
Kernel<LayOutArguments> lay_out_kernel() { return {lay_out, 32}; }

}  // namespace snug::cuda
