#include "backend/cpu/adapter_products.h"

namespace snug::cpu {
namespace {

using cpu_costs::kStripRows;

constexpr size_t kShareRows = 48;
// A streamed share is re-laid so many steps at a time, of all its strips together.
constexpr size_t kBlockSteps = 4096;
static_assert(kBlockSteps * cpu_costs::kStepBytes <= cpu_costs::kThreadWorkspaceBytes);
constexpr size_t kLeastSliceInputs = 256;

}  // namespace

AdapterProducts::AdapterProducts(Device& device, const ModelDescription& model, WeightSource& source,
                                 std::byte* staging, std::byte* room, const cpu_costs::AdapterRoom& sizes,
                                 size_t rows)
    : device_(device),
      model_(model),
      source_(source),
      staging_(staging),
      staged_bytes_(cpu_costs::staged_row_bytes(sizes.staged_inputs)),
      adapters_(reinterpret_cast<AdapterId*>(room), rows),
      inner_{reinterpret_cast<float*>(room) + rows * padded_width(1), rows, sizes.inner_floats,
             sizes.inner_floats},
      deltas_{inner_[rows], rows, sizes.delta_floats, sizes.delta_floats} {}

void AdapterProducts::stage(WeightId matrix, const Rows& x, const Order& inputs) {
  const Weight& weight = model_.weights[matrix];
  const MatrixKernels& kernels = device_.kernels().for_weights(*weight.encoding);
  for_each_row(weight.inputs, [&](size_t row, float* spare) {
    for (size_t i = 0; inputs && i < weight.inputs; ++i) spare[(*inputs)[i]] = x[row][i];
    kernels.stage(inputs ? spare : x[row], weight.inputs, staging_ + row * staged_bytes_);
  });
}

void AdapterProducts::reorder(const Rows& rows, const Order& order, bool to_adapters) {
  if (!order) return;
  for_each_row(order->size(), [&](size_t row, float* spare) {
    std::copy_n(rows[row], order->size(), spare);
    for (size_t i = 0; i < order->size(); ++i)
      rows[row][to_adapters ? (*order)[i] : i] = spare[to_adapters ? i : (*order)[i]];
  });
}

template <typename Visit>
void AdapterProducts::share_out(WeightId matrix, size_t most_strips, size_t slices, const Rows& out,
                                const Visit& visit) {
  const Weight& weight = model_.weights[matrix];
  const size_t pieces = ceil_div(adapters_.size(), kShareRows);
  for (uint32_t line = 0; line < weight.outputs;) {
    const HeldTile held(source_, matrix, line);
    line += held.tile().lines;
    const TileView tile(weight, held.tile());
    const size_t shares = ceil_div(tile.strip_count(), most_strips) * slices;
    device_.pool().for_each(shares * pieces, [&](size_t item, size_t thread) {
      const Range strips = piece(item % shares / slices, most_strips, tile.strip_count());
      const Range rows = piece(item / shares, kShareRows, adapters_.size());
      for (size_t first = rows.first, end = first; first < rows.first + rows.count; first = ++end) {
        while (end < rows.first + rows.count && is_chosen(end)) ++end;
        if (end == first) continue;
        visit(tile, strips, item % slices,
              Product{.x = staging_ + first * staged_bytes_,
                      .x_stride_bytes = staged_bytes_,
                      .tokens = end - first,
                      .out = out[first] + tile.outputs().first + strips.first * kStripRows,
                      .out_stride = out.stride},
              device_.workspace(thread));
      }
    });
  }
}

void AdapterProducts::multiply_staged(WeightId matrix, size_t slice_inputs, bool accumulates,
                                      const Rows& out) {
  const Weight& weight = model_.weights[matrix];
  const MatrixKernels& kernels = device_.kernels().for_weights(*weight.encoding);
  const size_t most_strips = slice_inputs <= 64 ? 32 : 8;
  share_out(matrix, most_strips, ceil_div(weight.inputs, slice_inputs), out,
            [&](const TileView& tile, Range strips, size_t slice, Product share, std::byte* workspace) {
              const Range inputs = piece(slice, slice_inputs, weight.inputs);
              share.out += slice * padded_width(weight.outputs);
              const size_t block_inputs = kBlockSteps / most_strips;
              for (size_t index = 0; index * block_inputs < inputs.count; ++index) {
                Range block = piece(index, block_inputs, inputs.count);
                block.first += inputs.first;
                Product product = share;
                product.x += block.first * kernels.staged_input_bytes;
                product.accumulate = accumulates || index > 0;
                tile.supply(device_.kernels(), strips, block, workspace, product);
                kernels.multiply(product);
              }
            });
}

void AdapterProducts::multiply(WeightId matrix, const Rows& x, const Rows& out, const Order& inputs,
                               const Order& outputs) {
  stage(matrix, x, inputs);
  multiply_staged(matrix, model_.weights[matrix].inputs, false, out);
  reorder(out, outputs, false);
}

void AdapterProducts::add(const LowRank& low_rank, const Rows& x, const Rows& y, const Order& inputs,
                          const Order& outputs) {
  const size_t slice_inputs = round_up(ceil_div(x.width, cpu_costs::kMostLowRankSlices), kLeastSliceInputs);
  stage(low_rank.down, x, inputs);
  multiply_staged(low_rank.down, slice_inputs, false, inner_);
  const size_t stride = padded_width(low_rank.rank);
  for_each_row(inner_.width, [&](size_t row, float* /*spare*/) {
    for (size_t slice = 1; slice * slice_inputs < x.width; ++slice)
      device_.kernels().add(inner_[row], inner_[row] + slice * stride, stride, inner_[row]);
  });
  reorder(y, outputs, true);
  add_from_inner(low_rank, y);
  reorder(y, outputs, false);
}

void AdapterProducts::add_from_inner(const LowRank& low_rank, const Rows& y) {
  for_each_row(low_rank.rank, [&](size_t row, float* /*spare*/) {
    for (size_t k = 0; k < low_rank.rank; ++k) inner_[row][k] *= low_rank.scale;
  });
  if (low_rank.column_step > 1) return add_columns(low_rank, y);
  stage(low_rank.up, inner_, {});
  multiply_staged(low_rank.up, low_rank.rank, true, y);
}

// One step of each strip at a time. A step of 16-bit weights has another expert's column too, which meets a
// 0.
void AdapterProducts::add_columns(const LowRank& low_rank, const Rows& y) {
  const Weight& up = model_.weights[low_rank.up];
  const MatrixKernels& kernels = device_.kernels().for_weights(*up.encoding);
  const size_t step_inputs = 32 / up.encoding->bits;
  const auto column_of = [&](size_t k) { return low_rank.first_column + k * low_rank.column_step; };
  for_each_row(low_rank.rank, [&](size_t row, float* spare) {
    std::fill_n(spare, low_rank.rank * step_inputs, 0.0F);
    for (size_t k = 0; k < low_rank.rank; ++k)
      spare[k * step_inputs + column_of(k) % step_inputs] = inner_[row][k];
    kernels.stage(spare, low_rank.rank * step_inputs, staging_ + row * staged_bytes_);
  });
  share_out(low_rank.up, 16, 1, y,
            [&](const TileView& tile, Range strips, size_t /*slice*/, Product product, std::byte* workspace) {
              product.accumulate = true;
              for (size_t k = 0; k < low_rank.rank; ++k) {
                tile.supply(device_.kernels(), strips,
                            piece(column_of(k) / step_inputs, step_inputs, up.inputs), workspace, product);
                kernels.multiply(product);
                product.x += step_inputs * kernels.staged_input_bytes;
              }
            });
}

}  // namespace snug::cpu
