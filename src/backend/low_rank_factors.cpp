#include "backend/low_rank_factors.h"

#include "graph/scratch_layout.h"

namespace snug {
namespace {

template <typename Visit>
void for_each_row(const ModelDescription& model, WeightId id, WeightSource& source, const Visit& visit) {
  const Weight& weight = model.weights[id];
  std::vector<float> row(weight.inputs);
  for (uint32_t line = 0; line < weight.outputs;) {
    const HeldTile held(source, id, line);
    for (uint32_t i = 0; i < held.tile().lines; ++i, ++line) {
      weight.encoding->decode(held.tile().data + i * weight.line_bytes(), weight.inputs, row.data());
      visit(line, row);
    }
  }
}

void reorder(std::span<float> row, const Order& order) {
  if (!order) return;
  const std::vector<float> own(row.begin(), row.end());
  std::ranges::transform(*order, row.begin(), [&](uint32_t place) { return own[place]; });
}

}  // namespace

LowRankFactors::LowRankFactors(const ModelDescription& model, const Change& change, WeightSource& source)
    : rank(change.low_rank->rank),
      inputs(model.weights[change.low_rank->down].inputs),
      outputs(change.width),
      down(rank * inputs + padded_width(1)),
      up(rank * outputs) {
  const LowRank& low_rank = *change.low_rank;
  for_each_row(model, low_rank.down, source,
               [&](size_t k, const std::vector<float>& row) { std::ranges::copy(row, &down[k * inputs]); });
  for_each_row(model, low_rank.up, source, [&](size_t output, const std::vector<float>& row) {
    for (size_t k = 0; k < rank; ++k) up[k * outputs + output] = row[k] * low_rank.scale;
  });
  for (size_t k = 0; k < rank; ++k) {
    reorder({&down[k * inputs], inputs}, change.inputs);
    reorder({&up[k * outputs], outputs}, change.outputs);
  }
}

}  // namespace snug
