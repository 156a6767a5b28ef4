#include "engine/weights/adapter_vectors.h"

#include <cmath>

#include "backend/cpu/linear.h"
#include "backend/cpu/weight_reader.h"
#include "backend/low_rank_factors.h"
#include "graph/scratch_layout.h"

namespace snug {
namespace {

using cpu::Range;
using cpu::WeightReader;
using cpu_costs::kStripRows;

struct Workspace {
  WeightReader::Workspace reader;
  float rows[kStripRows * WeightReader::kMostInputs];
  float row[WeightReader::kMostInputs];
};
static_assert(sizeof(Workspace) <= cpu_costs::kThreadWorkspaceBytes);

// In runs of 16, which no tile cuts, so that the sum does not depend on the budget.
void add_squares(std::span<const float> values, double& sum) {
  for (size_t first = 0; first < values.size(); first += kStripRows) {
    float squares = 0;
    for (const float value : values.subspan(first, std::min<size_t>(kStripRows, values.size() - first)))
      squares += value * value;
    sum += squares;
  }
}

// Of each row of the matrix plus the low-rank product.
std::vector<double> squared_lengths(const ModelDescription& model, WeightId id, const LowRankFactors& factors,
                                    WeightSource& source, cpu::Device& device) {
  const Weight& matrix = model.weights[id];
  std::vector<double> sums(factors.outputs);
  cpu::prefetch_matrix(model, id, source);
  const cpu::HeldCompanions companions(model, matrix, source);
  const WeightReader reader(device.kernels(), matrix, companions.get());
  for (uint32_t line = 0; line < matrix.line_count();) {
    const HeldTile held(source, id, line);
    line += held.tile().lines;
    const cpu::TileView tile(matrix, held.tile());
    device.pool().for_each(tile.strip_count(), [&](size_t strip, size_t thread) {
      auto& workspace = *reinterpret_cast<Workspace*>(device.workspace(thread));
      Range rows = cpu::piece(strip, kStripRows, tile.outputs().count);
      rows.first += tile.outputs().first;
      for (size_t index = 0; index * WeightReader::kMostInputs < tile.inputs().count; ++index) {
        Range inputs = cpu::piece(index, WeightReader::kMostInputs, tile.inputs().count);
        inputs.first += tile.inputs().first;
        reader.read(tile, rows, inputs, workspace.reader, workspace.rows);
        for (size_t row = rows.first; row < std::min(rows.first + rows.count, sums.size()); ++row) {
          std::copy_n(&workspace.rows[(row - rows.first) * inputs.count], inputs.count, workspace.row);
          for (size_t k = 0; k < factors.rank; ++k)
            device.kernels().add_scaled(&factors.down[k * factors.inputs + inputs.first],
                                        factors.up[k * factors.outputs + row], inputs.count, workspace.row);
          add_squares({workspace.row, inputs.count}, sums[row]);
        }
      }
    });
  }
  return sums;
}

// y has the base's bias in it, which DoRA does not scale.
void fill_vectors(const ModelDescription& model, const Linear& base, const Change& change,
                  WeightStore& weights, cpu::Device& device) {
  const auto own = [&](WeightId vector, size_t output) {
    return weights.vector(vector)[change.outputs ? (*change.outputs)[output] : output];
  };
  if (change.magnitudes) {
    const std::vector<double> sums = squared_lengths(model, change.replacement.value_or(base.weight),
                                                     LowRankFactors(model, change, weights), weights, device);
    // A row of zeros stays one.
    for (size_t i = 0; i < change.width; ++i)
      weights.vector_to_fill(*change.gains)[i] =
          sums[i] == 0 ? 0 : static_cast<float>(own(*change.magnitudes, i) / std::sqrt(sums[i]));
  }
  for (size_t i = 0; change.shifts && i < change.width; ++i) {
    const float bias = base.bias ? weights.vector(*base.bias)[i] : 0;
    weights.vector_to_fill(*change.shifts)[i] =
        (change.bias ? own(*change.bias, i) : bias) -
        (change.gains ? weights.vector(*change.gains)[i] : 1) * bias +
        (change.low_rank_bias ? change.low_rank->scale * own(*change.low_rank_bias, i) : 0);
  }
}

}  // namespace

void fill_adapter_vectors(const ModelDescription& model, WeightStore& weights, cpu::Device& device,
                          Reporter& reporter) {
  std::vector<std::pair<const Linear*, const Change*>> changes;
  for_each_adapted_layer(model, [&](const AdaptedLayer& layer, const Operation& /*operation*/) {
    const auto* const base = std::get_if<Linear>(&layer.base);
    for (const Change& change : layer.changes) {
      if (base != nullptr && (change.gains || change.shifts)) changes.emplace_back(base, &change);
    }
  });
  const auto bytes_read_by = [&](const Linear* base, const Change* change) {
    return change->magnitudes ? model.weights[base->weight].stored_bytes() : 0;
  };
  uint64_t all_bytes = 0;
  for (const auto& [base, change] : changes) all_bytes += bytes_read_by(base, change);
  if (all_bytes > 0) weights.begin_upload();
  uint64_t done_bytes = 0;
  for (const auto& [base, change] : changes) {
    fill_vectors(model, *base, *change, weights, device);
    if (change->magnitudes)
      reporter.progress("scaling for DoRA", done_bytes += bytes_read_by(base, change), all_bytes);
  }
}

}  // namespace snug
