// The small kernels that work on one token's row.

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/rows.h"
#include "backend/cuda/kernels/weights.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kBeginThreads = 64;
constexpr uint32_t kLookupWarps = 4;
constexpr uint32_t kNormThreads = 512;
constexpr uint32_t kMapThreads = 256;

SNUG_KERNEL(kBeginThreads) begin(SNUG_ARGUMENTS BeginArguments in) {
  const uint32_t row = block_x();
  if (!start_block(row < in.pass->rows)) return;
  const RowInfo info = in.pass->row_infos[row];
  if (thread_number() == 0) in.tokens[row] = info.chosen_by == kNone ? info.token : in.chosen[info.chosen_by];
  for (uint32_t index = thread_number(); index < in.pair_count; index += kBeginThreads) {
    const RopePair pair = in.pairs[index];
    const float angle =
        static_cast<float>(info.position) * (info.is_long != 0 ? pair.long_frequency : pair.frequency);
    in.rotations[size_t{row} * in.pair_count + index] = {cosf(angle) * pair.magnitude,
                                                         sinf(angle) * pair.magnitude};
  }
}

// A table is laid out as any matrix, so that it can be the head too.
template <Form kForm>
SNUG_KERNEL(kLookupWarps * 32)
look_up(SNUG_ARGUMENTS LookupArguments in) {
  const uint32_t row = block_x();
  if (!start_block(row < in.pass->rows)) return;
  const Matrix& table = in.table;
  const uint32_t line = in.tokens != nullptr ? in.tokens[row] : in.pass->row_infos[row].position;
  const uint32_t tile = line / kTileRows;
  const bool is_lower = line % kTileRows >= 8;
  Tops tops{};
  tops.load(table, tile);
  const uint32_t fix = kForm == Form::packed ? load_fix(table, tile, block_y()) : 0;
  const uint32_t start = block_y() * table.slice_steps;
  for (uint32_t step = start + warp_number(); step < smaller(start + table.slice_steps, table.steps);
       step += kLookupWarps) {
    StoredStep<kForm> stored;
    stored.load(table, tile, step);
    Operands<kForm, false> weights;
    if constexpr (kForm != Form::f32) {
      weights.unpack(stored, tops);
      weights.finish(tops, fix, step - start);
    }
    SNUG_UNROLL
    for (int i = 0; i < kStepRegisters; ++i) {
      const int r = i / 2 * 2;
      float value = 0;
      if constexpr (kForm == Form::f32) {
        value = is_lower ? stored.number(r + 1, i % 2) : stored.number(r, i % 2);
      } else {
        const uint32_t bits = (is_lower ? weights.first[r + 1] : weights.first[r]) >> i % 2 * 16 & 0xffff;
        value = kForm == Form::f16 ? from_f16(bits) : float_of(bits << 16);
      }
      const uint32_t column = step * kStepInputs + r * 4 + lane_number() % 4 * 2 + i % 2;
      if (lane_number() / 4 == line % 8 && column < in.width) write(in.out, row, column, value);
    }
  }
}

// Gathers, norms, adds and stages, or does any of those.
SNUG_KERNEL(kNormThreads) norm(SNUG_ARGUMENTS NormArguments in) {
  const uint32_t row = block_x();
  if (!start_block(row < *in.rows)) return;
  const uint32_t from = in.gathers != nullptr ? in.gathers->logit_row_numbers[row] : row;
  const uint32_t first = block_y() * in.width;
  const auto for_each_column = [&](const auto& visit) {
    SNUG_UNROLL_BY(8)
    for (uint32_t column = thread_number(); column < in.width; column += kNormThreads)
      visit(column, read(in.x, from, first + column));
  };
  const auto mean_of = [&](const auto& term) {
    float sum = 0;
    for_each_column([&](uint32_t /*column*/, float x) { sum += term(x); });
    return across_block<kNormThreads>(sum, Sum()) / static_cast<float>(in.width);
  };
  float mean = 0;
  float factor = 1;
  if (in.is_centred != 0) mean = mean_of([](float x) { return x; });
  if (in.scale != nullptr)
    factor = 1 / sqrtf(mean_of([&](float x) { return (x - mean) * (x - mean); }) + in.epsilon);
  const auto result = [&](uint32_t column, float x) {
    if (in.scale != nullptr) x = (x - mean) * factor * in.scale[column];
    if (in.bias != nullptr) x += in.bias[column];
    return in.addend.data != nullptr ? x + read(in.addend, row, first + column) : x;
  };

  const bool is_scaled = in.out.format == Format::f16 || in.out.format == Format::f16_pair;
  if (is_scaled) {
    uint32_t top = 0;
    for_each_column([&](uint32_t column, float x) { top = larger(top, exponent_of(result(column, x))); });
    top = across_block<kNormThreads>(top, Highest());
    if (thread_number() == 0) in.out.scales[row] = scale_out_of_f16(top);
    for_each_column([&](uint32_t column, float x) {
      write_f16(in.out, row, column, result(column, x) * scale_into_f16(top));
    });
  } else {
    for_each_column([&](uint32_t column, float x) { write(in.out, row, first + column, result(column, x)); });
  }
  const uint32_t padding = in.width + thread_number();
  if (in.out.format != Format::floats && padding < in.out.stride * kStepInputs)
    write_f16(in.out, row, padding, 0);
}

SNUG_KERNEL(kMapThreads) map(SNUG_ARGUMENTS MapArguments in) {
  using Kind = MapArguments::Kind;
  const uint32_t row = block_x();
  if (!start_block(row < *in.rows)) return;
  const uint32_t end = smaller((block_y() + 1) * kMapColumns, in.width);
  for (uint32_t column = block_y() * kMapColumns + thread_number(); column < end; column += kMapThreads) {
    const float x = read(in.x, row, column);
    const float y = in.y.data != nullptr ? read(in.y, row, column) : 1;
    write(in.out, row, column,
          in.kind == Kind::scale ? x * in.number
          : in.kind == Kind::cap ? capped(x, in.number)
          : in.kind == Kind::add ? x + y
                                 : activate(in.curve, x) * y);
  }
}

}  // namespace

Kernel<BeginArguments> begin_kernel() { return {begin, kBeginThreads}; }

Kernel<LookupArguments> lookup_kernel(Form form) {
  return {form == Form::packed ? look_up<Form::packed>
          : form == Form::bf16 ? look_up<Form::bf16>
          : form == Form::f16  ? look_up<Form::f16>
                               : look_up<Form::f32>,
          kLookupWarps * 32};
}

Kernel<NormArguments> norm_kernel() { return {norm, kNormThreads, kReductionBytes}; }
Kernel<MapArguments> map_kernel() { return {map, kMapThreads}; }

}  // namespace snug::cuda
