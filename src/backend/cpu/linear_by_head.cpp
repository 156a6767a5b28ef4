// Products by each head's own rows of a matrix. Pieces of it are turned into f32, so that any encoding can be
// multiplied either way round, and each sum runs straight along its terms wherever the tiles are cut.

#include <algorithm>

#include "backend/cpu/costs/grouped_product.h"
#include "backend/cpu/executor.h"
#include "backend/cpu/linear.h"
#include "backend/cpu/weight_reader.h"

namespace snug::cpu {
namespace {

constexpr size_t kPieceRows = 32;
constexpr size_t kPieceColumns = WeightReader::kMostInputs;
constexpr size_t kTokensAtOnce = 24;

struct Workspace {
  alignas(cpu_costs::kStepBytes) float strips[kPieceRows * kPieceColumns];
  float weights[kPieceRows * kPieceColumns];
  float sums[kTokensAtOnce * kPieceColumns];
  WeightReader::Workspace reader;
};
static_assert(sizeof(Workspace) <= cpu_costs::kThreadWorkspaceBytes);

// `x` and `out` are only the columns that the piece meets. They need not be padded.
void add_product(const MatrixKernels& kernels, bool transposed, const Rows& x, const Rows& out,
                 Workspace& workspace) {
  const size_t strip_bytes = x.width * cpu_costs::kStepBytes;
  auto* const strips = reinterpret_cast<std::byte*>(workspace.strips);
  const RawBlock block{reinterpret_cast<const std::byte*>(workspace.weights),
                       (transposed ? out.width : x.width) * sizeof(float), out.width, x.width};
  (transposed ? kernels.pack_input_major : kernels.pack_output_major)(block, strips, strip_bytes);
  for (size_t index = 0; index * kTokensAtOnce < x.count; ++index) {
    const Range tokens = piece(index, kTokensAtOnce, x.count);
    const Rows sums{workspace.sums, tokens.count, out.width, padded_width(out.width)};
    for (size_t i = 0; i < tokens.count; ++i)
      std::fill(std::copy_n(out[tokens.first + i], out.width, sums[i]), sums[i + 1], 0.0F);
    kernels.multiply({strips, strip_bytes, sums.stride / cpu_costs::kStripRows, x.width,
                      reinterpret_cast<const std::byte*>(x[tokens.first]), x.stride * sizeof(float),
                      tokens.count, sums.data, sums.stride, true});
    for (size_t i = 0; i < tokens.count; ++i) std::copy_n(sums[i], out.width, out[tokens.first + i]);
  }
}

}  // namespace

void Executor::run(const LinearByHead& action, const Operation& operation) {
  const Weight& weight = model_.weights[action.weight];
  const Rows x = rows_of(operation.inputs[0]);
  const Rows out = rows_of(operation.output);
  if (cpu_costs::is_grouped_product(action, weight))
    return multiply(device_, model_, action.weight, weights_, x, staging_.data(), out);
  const auto columns_of = [&](Rows rows, size_t head, Range columns) {
    rows.data += head * (rows.width / action.heads) + columns.first;
    rows.width = columns.count;
    return rows;
  };
  device_.for_each_row(out.count, out.width, [&](size_t row) { std::fill_n(out[row], out.width, 0.0F); });
  const HeldCompanions companions(model_, weight, weights_);
  const WeightReader reader(device_.kernels(), weight, companions.get());
  for (uint32_t line = 0; line < weight.line_count();) {
    const HeldTile held(weights_, action.weight, line);
    line += held.tile().lines;
    const TileView tile(weight, held.tile());
    device_.pool().for_each(action.heads, [&](size_t head, size_t thread) {
      auto& workspace = *reinterpret_cast<Workspace*>(device_.workspace(thread));
      const size_t start = head * (weight.outputs / action.heads) + action.first_row;
      const size_t end = std::min(start + action.rows, tile.outputs().first + tile.outputs().count);
      for (size_t row = std::max(start, tile.outputs().first); row < end; row += kPieceRows) {
        const Range rows{row - start, std::min(kPieceRows, end - row)};
        for (size_t index = 0; index * kPieceColumns < tile.inputs().count; ++index) {
          Range inputs = piece(index, kPieceColumns, tile.inputs().count);
          inputs.first += tile.inputs().first;
          reader.read(tile, {row, rows.count}, inputs, workspace.reader, workspace.weights);
          add_product(device_.kernels().f32, action.transposed,
                      columns_of(x, head, action.transposed ? rows : inputs),
                      columns_of(out, head, action.transposed ? inputs : rows), workspace);
        }
      }
    });
  }
}

}  // namespace snug::cpu
