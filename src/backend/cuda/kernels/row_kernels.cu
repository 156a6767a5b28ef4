// The small kernels that work on one token's row.

#include "backend/cuda/kernels/row_kernels.h"
#include "backend/cuda/kernels/whole_rows.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kBeginThreads = 64;
constexpr uint32_t kNormThreads = 512;
constexpr uint32_t kMapThreads = 256;

SNUG_KERNEL(kBeginThreads, 1) begin(SNUG_ARGUMENTS BeginArguments in) {
  const uint32_t row = block_x();
  if (!start_block(row < in.pass->rows)) return;
  const RowInfo info = in.pass->row_infos[row];
  if (thread_number() == 0) in.tokens[row] = info.chosen_by == kNone ? info.token : in.chosen[info.chosen_by];
  for (uint32_t index = thread_number(); index < in.pair_count; index += kBeginThreads) {
    const RopePair pair = in.pairs[index];
    in.rotations[size_t{row} * in.pair_count + index] =
        rotation_at(pair, in.pass->row_infos[row].coordinates[pair.axis], info.is_long != 0);
  }
}

// Gathers, norms, adds and stages, or does any of those. Its sources have no gaps.
SNUG_KERNEL(kNormThreads, 1) norm(SNUG_ARGUMENTS NormArguments in) {
  const uint32_t row = block_x();
  // The matrices have pushed the scales out of the cache since the last pass.
  if (row == 0 && in.scale != nullptr && thread_number() * 32 < in.width)
    prefetch(reinterpret_cast<const std::byte*>(in.scale + thread_number() * 32));
  if (!start_block(row < *in.rows)) return;
  const uint32_t first = block_y() * in.width;
  const float* const x =
      in.x.data + size_t{in.gathers != nullptr ? in.gathers->logit_row_numbers[row] : row} * in.x.stride +
      first;
  const auto mean_of = [&](const auto& term) {
    float sum = 0;
    for_each_column<kNormThreads>(in.width, term, [&](uint32_t /*column*/, float value) { sum += value; });
    return across_block<kNormThreads>(sum, Sum()) / static_cast<float>(in.width);
  };
  float mean = 0;
  float factor = 1;
  if (in.is_centred != 0) mean = mean_of([&](uint32_t column) { return x[column]; });
  if (in.scale != nullptr)
    factor = 1 / sqrtf(mean_of([&](uint32_t column) { return (x[column] - mean) * (x[column] - mean); }) +
                       in.epsilon);
  const auto result = [&](uint32_t column) {
    const float scale = in.scale != nullptr ? in.scale[column] : 1;
    const float bias = in.bias != nullptr ? in.bias[column] : 0;
    const float addend =
        in.addend.data != nullptr ? in.addend.data[size_t{row} * in.addend.stride + first + column] : 0;
    return (x[column] - mean) * factor * scale + bias + addend;
  };
  write_row<kNormThreads>(in.out, row, first, in.width, result);
}

SNUG_DEVICE float mapped(const MapArguments& in, uint32_t row, uint32_t column, float number) {
  using Kind = MapArguments::Kind;
  if (in.kind == Kind::join) {
    const uint32_t head = column / in.period;
    const uint32_t own = column % in.period;
    return own < in.offset ? read(in.x, row, head * in.offset + own)
                           : read(in.y, row, head * (in.period - in.offset) + own - in.offset);
  }
  const float x = read(in.x, row, column);
  const float y = read_or(in.y, row, column, 1);
  const float z = read_or(in.z, row, column, 0);
  switch (in.kind) {
    case Kind::cap:
      return capped(x, number);
    case Kind::add:
      return x + y;
    case Kind::activate:
      return activate(in.curve, x, y);
    case Kind::gate:
      return x * logistic(y);
    case Kind::affine:
      return x * y + z;
    case Kind::clamp:
      return smaller(larger(x, y), z);
    default:
      return x * number;
  }
}

SNUG_KERNEL(kMapThreads, 1) map(SNUG_ARGUMENTS MapArguments in) {
  const uint32_t row = block_x();
  if (!start_block(row < *in.rows)) return;
  float number = in.number;
  if (in.kind == MapArguments::Kind::scale_by_position) {
    const uint32_t position = in.pass->row_infos[row_in_pass(in.pass, in.is_narrow, row)].position;
    const uint32_t periods = (position + in.offset) / in.period;
    number = 1 + number * log1pf(static_cast<float>(periods));
  }
  const uint32_t end = smaller((block_y() + 1) * kMapColumns, in.width);
  for (uint32_t column = block_y() * kMapColumns + thread_number(); column < end; column += kMapThreads)
    write(in.out, row, column, mapped(in, row, column, number));
}

}  // namespace

Kernel<BeginArguments> begin_kernel() { return {begin, kBeginThreads}; }

Kernel<NormArguments> norm_kernel() { return {norm, kNormThreads, kReductionBytes}; }
Kernel<MapArguments> map_kernel() { return {map, kMapThreads}; }

}  // namespace snug::cuda
