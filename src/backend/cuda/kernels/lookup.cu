// Reading rows of a table, which is laid out as any matrix so that it can be the head too.

#include "backend/cuda/kernels/codes.h"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/rows.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kLookupWarps = 4;

// The lane's sixteen weights of row g, or of row g + 8.
template <Form kForm>
SNUG_DEVICE void read_step(const Matrix& table, uint32_t tile, uint32_t step, bool is_lower,
                           float (&values)[kStepRegisters]) {
  constexpr bool kIsF16 = kForm == Form::f16 || is_coded(kForm);
  Tops tops{};
  tops.load(table, tile);
  StoredStep<kForm> stored;
  stored.load(table, tile, step);
  Operands<kForm, kIsF16> weights;
  if constexpr (kForm != Form::f32) {
    weights.unpack(stored, tops, table);
    weights.finish(tops, kForm == Form::packed ? load_fix(table, tile, block_y()) : 0,
                   step - block_y() * table.slice_steps);
  }
  const float scale = is_coded(kForm) ? scale_out_of_f16((is_lower ? tops.of[1] : tops.of[0]) & kTopMask) : 1;
  SNUG_UNROLL
  for (int i = 0; i < kStepRegisters; ++i) {
    const int r = i / 2 * 2;
    if constexpr (kForm == Form::f32) {
      values[i] = is_lower ? stored.number(r + 1, i % 2) : stored.number(r, i % 2);
    } else {
      const uint32_t bits = (is_lower ? weights.first[r + 1] : weights.first[r]) >> i % 2 * 16 & 0xffff;
      values[i] = kIsF16 ? from_f16(bits) * scale : float_of(bits << 16);
    }
  }
}

SNUG_KERNEL(kLookupWarps * 32, 1) look_up(SNUG_ARGUMENTS LookupArguments in) {
  const uint32_t row = block_x();
  if (!start_block(row < in.pass->rows)) return;
  const Matrix& table = in.table;
  const uint32_t line = in.tokens != nullptr ? smaller(in.tokens[row] - in.first_token, in.last_line)
                                             : in.pass->row_infos[row].position;
  const uint32_t tile = line / kTileRows;
  const bool is_lower = line % kTileRows >= 8;
  const uint32_t start = block_y() * table.slice_steps;
  SNUG_UNROLL_BY(1)
  for (uint32_t step = start + warp_number(); step < smaller(start + table.slice_steps, table.steps);
       step += kLookupWarps) {
    float values[kStepRegisters];
    if (in.form == Form::packed) {
      read_step<Form::packed>(table, tile, step, is_lower, values);
    } else if (in.form == Form::bf16) {
      read_step<Form::bf16>(table, tile, step, is_lower, values);
    } else if (in.form == Form::f16) {
      read_step<Form::f16>(table, tile, step, is_lower, values);
    } else if (in.form == Form::f32) {
      read_step<Form::f32>(table, tile, step, is_lower, values);
    } else if (in.form == Form::levels) {
      read_step<Form::levels>(table, tile, step, is_lower, values);
    } else if (in.form == Form::general) {
      read_step<Form::general>(table, tile, step, is_lower, values);
    } else {
      read_step<Form::bytes>(table, tile, step, is_lower, values);  // It reads nibbles too.
    }
    float* const out = static_cast<float*>(in.out.data) + size_t{row} * in.out.stride;
    SNUG_UNROLL
    for (int i = 0; i < kStepRegisters; ++i) {
      const uint32_t column = step * kStepInputs + i / 2 * 8 + lane_number() % 4 * 2 + i % 2;
      if (lane_number() / 4 == line % 8 && column < in.width) out[column] = values[i];
    }
  }
}

}  // namespace

Kernel<LookupArguments> lookup_kernel() { return {look_up, kLookupWarps * 32}; }

}  // namespace snug::cuda
