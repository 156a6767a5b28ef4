#include "backend/cuda/costs/stacks.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "graph/shard.h"

namespace snug::cuda {
namespace {

// Each member has the bands that visit(member, add) adds, which are counted from its own first row.
template <typename Visit>
FusedMatrix stack(uint32_t members, uint64_t rows_each, const Visit& visit) {
  const auto rows = static_cast<uint32_t>(round_up(rows_each, kTileRows));
  FusedMatrix matrix{.rows = members * rows, .members = members};
  matrix.bands.reserve(size_t{2} * members);
  for (uint32_t member = 0; member < members; ++member) {
    visit(member, [&](WeightId weight, uint32_t first_output, uint32_t outputs, uint32_t first_row) {
      matrix.bands.push_back({weight, std::nullopt, first_output, outputs, member * rows + first_row});
    });
  }
  return matrix;
}

void stack_experts(const ModelDescription& model, const Mixture& mixture, std::vector<FusedMatrix>& stacks) {
  using Fusion = Mixture::Fusion;
  const auto count = static_cast<uint32_t>(mixture.experts.size());
  const Expert& first = mixture.experts[0];
  const auto add_whole = [&](WeightId Expert::* part) {
    const ColumnRun held = outputs_held(model, first.*part);
    stacks.push_back(stack(count, held.count, [&](uint32_t index, const auto& add) {
      add(mixture.experts[index].*part, held.first, held.count, 0);
    }));
  };
  const bool are_halves = mixture.fusion == Fusion::halves;
  if (are_halves || (mixture.fusion == Fusion::none && can_fuse(model, first.gate, first.up))) {
    const uint32_t width = mixture.inner_width;
    const uint32_t gate_start = outputs_held(model, first.gate).first;
    const uint32_t up_start = gate_start + (are_halves ? model.weights[first.gate].outputs / 2 : 0);
    // Biases and adapters are added after the product, which must then leave the activation alone.
    const bool is_gated = !mixture.gate_bias && !mixture.up_bias && !mixture.adapted;
    stacks.push_back(stack(count, 2 * width, [&](uint32_t index, const auto& add) {
      add(mixture.experts[index].gate, gate_start, width, 0);
      add(mixture.experts[index].up, up_start, width, is_gated ? 8 : width);
    }));
    if (is_gated) stacks.back().gate_step = kNone;
  } else {
    add_whole(&Expert::gate);
    if (mixture.fusion == Fusion::none) add_whole(&Expert::up);
  }
  add_whole(&Expert::down);
}

FusedMatrix stack_heads(const ModelDescription& model, const LinearByHead& action) {
  const Weight& weight = model.weights[action.weight];
  FusedMatrix matrix = stack(
      action.heads, action.transposed ? weight.inputs : action.rows, [&](uint32_t head, const auto& add) {
        add(action.weight, head * (weight.outputs / action.heads) + action.first_row, action.rows, 0);
      });
  matrix.is_transposed = action.transposed;
  return matrix;
}

std::vector<FusedMatrix>::const_iterator find_among(const std::vector<FusedMatrix>& all,
                                                    const LinearByHead& action) {
  return std::ranges::find_if(all, [&](const FusedMatrix& matrix) {
    const Band& band = matrix.bands[0];
    return band.weight == action.weight && matrix.members == action.heads &&
           matrix.is_transposed == action.transposed && band.first_output == action.first_row &&
           band.outputs == action.rows;
  });
}

}  // namespace

std::vector<FusedMatrix> make_stacks(const ModelDescription& model) {
  std::vector<FusedMatrix> stacks;
  for_each_action<LinearByHead>(model, [&](const LinearByHead& action, const Operation& /*operation*/) {
    if (find_among(stacks, action) == stacks.end()) stacks.push_back(stack_heads(model, action));
  });
  for (const Mixture& mixture : model.mixtures) stack_experts(model, mixture, stacks);
  return stacks;
}

uint32_t find_stack(const Matrices& matrices, const LinearByHead& action) {
  return static_cast<uint32_t>(find_among(matrices.all, action) - matrices.all.begin());
}

Matrix member_of(const FusedMatrix& stack, const Matrix& planes, uint32_t member) {
  const uint32_t tiles = planes.tiles / stack.members;
  return tiles_of(stack, planes, member * tiles, tiles);
}

bool can_stack(const ModelDescription& model, const Mixture& mixture) {
  const Expert& first = mixture.experts[0];
  return std::ranges::all_of(mixture.experts, [&](const Expert& expert) {
    return can_fuse(model, first.gate, expert.gate) && can_fuse(model, first.up, expert.up) &&
           can_fuse(model, first.down, expert.down);
  });
}

}  // namespace snug::cuda
