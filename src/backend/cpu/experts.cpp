// A mixture of experts on the processor. Each chosen expert is visited once, in order of number, for all the
// rows that chose it. So a row's sum has the same order whatever is cached and whatever is beside it.

#include <algorithm>
#include <array>

#include "backend/cpu/activation.h"
#include "backend/cpu/executor.h"
#include "backend/cpu/expert_adapters.h"
#include "backend/cpu/linear.h"
#include "backend/cpu/routing.h"
#include "backend/cpu/tile_view.h"

namespace snug::cpu {
namespace {

// Hands out room as cpu_costs::ScratchModel counts it.
class Carver {
 public:
  Carver(std::span<std::byte> room, size_t rows)
      : next_(reinterpret_cast<float*>(room.data())), rows_(rows) {}

  Rows take(size_t width) {
    const Rows rows{next_, rows_, width, padded_width(width)};
    next_ += rows_ * rows.stride;
    return rows;
  }

 private:
  float* next_;
  size_t rows_;
};

void add_bias(const float* biases, size_t expert, const Rows& rows) {
  for (size_t row = 0; biases != nullptr && row < rows.count; ++row)
    std::transform(rows[row], rows[row] + rows.width, biases + expert * rows.width, rows[row], std::plus());
}

void take_apart(const Rows& fused, Mixture::Fusion fusion, size_t row, float* gate, float* up) {
  const size_t width = fused.width / 2;
  const bool alternates = fusion == Mixture::Fusion::alternate;
  for (size_t i = 0; i < width; ++i) {
    gate[i] = fused[row][alternates ? 2 * i : i];
    up[i] = fused[row][alternates ? 2 * i + 1 : width + i];
  }
}

// From a token's row of Routing::table.
void list_experts(const Weight& table, const Tile& line, size_t expert_count,
                  std::span<ChosenExpert> chosen) {
  std::array<float, Routing::kMostListed> numbers{};
  TileView(table, line).read_row(numbers.data());
  check_listed_experts(table, line.first_line, std::span(numbers).first(chosen.size()), expert_count);
  for (size_t rank = 0; rank < chosen.size(); ++rank)
    chosen[rank].expert = static_cast<uint32_t>(numbers[rank]);
}

}  // namespace

void Executor::run(const MixtureOfExperts& action, const Operation& operation) {
  const Mixture& mixture = model_.mixtures[action.mixture];
  const Rows x = rows_of(operation.inputs[0]);
  const Rows scores = rows_of(operation.inputs[1]);
  const Rows out = rows_of(operation.output);
  const auto vector_or_null = [&](std::optional<WeightId> id) { return id ? weights_.vector(*id) : nullptr; };
  const bool is_fused = mixture.is_fused();
  const bool has_own_up = mixture.fusion == Mixture::Fusion::none;
  Carver carver(mixture_room_, x.count);
  const Rows choices = carver.take(size_t{2} * mixture.routing.chosen);
  Rows gathered = carver.take(x.width);
  Rows gate = carver.take(mixture.inner_width);
  Rows up = carver.take(mixture.inner_width);
  Rows fused = carver.take(is_fused ? 2 * mixture.inner_width : 0);
  std::optional<ExpertAdapters> adapters;
  if (mixture.adapted)
    adapters.emplace(device_, model_, weights_, staging_.data(), carver.take(0), mixture, segments_);
  const auto choice_of = [&](size_t row) {
    return std::span(reinterpret_cast<ChosenExpert*>(choices[row]), mixture.routing.chosen);
  };

  const float* const choice_bias = vector_or_null(mixture.routing.choice_bias);
  const float* const expert_scales = vector_or_null(mixture.routing.scales);
  const std::optional<WeightId> table = mixture.routing.table;
  for (size_t row = 0; table && row < x.count; ++row)
    list_experts(model_.weights[*table], weights_.line(*table, notes_[row].token), scores.width,
                 choice_of(row));
  device_.for_each_row(x.count, 32 * scores.width, [&](size_t row) {
    if (table) {
      weigh_experts(mixture.routing, {scores[row], scores.width}, choice_of(row));
      merge_repeats(choice_of(row));
    } else {
      choose_experts(mixture.routing, {scores[row], scores.width}, choice_bias, choice_of(row));
      scale_choices(expert_scales, choice_of(row));
    }
    std::fill_n(out[row], out.width, 0.0F);
  });
  std::array<uint32_t, Routing::kMostExperts> row_counts{};
  for (size_t row = 0; row < x.count; ++row) {
    for (const ChosenExpert& choice : choice_of(row)) {
      if (choice.expert != ChosenExpert::kNone) ++row_counts[choice.expert];
    }
  }
  weights_.expect_experts(action.mixture, std::span(row_counts).first(scores.width));

  for (uint32_t index = 0; index < scores.width; ++index) {
    if (row_counts[index] == 0) continue;
    // Calls visit(row, its place among the gathered, its weight).
    const auto for_each_chooser = [&](const auto& visit) {
      for (size_t row = 0, place = 0; place < row_counts[index]; ++row) {
        for (const ChosenExpert& choice : choice_of(row)) {
          if (choice.expert == index) visit(row, place++, choice.weight);
        }
      }
    };
    const auto project = [&](WeightId weight, std::optional<WeightId> biases, const Rows& from,
                             const Rows& to) {
      multiply(device_, model_, weight, weights_, from, staging_.data(), to);
      add_bias(vector_or_null(biases), index, to);
    };
    const Expert& expert = mixture.experts[index];
    gathered.count = gate.count = up.count = fused.count = row_counts[index];
    for_each_chooser([&](size_t row, size_t place, float weight) {
      if (adapters) adapters->gather(row, place);
      if (mixture.weighs_inputs) {
        std::transform(x[row], x[row] + x.width, gathered[place],
                       [&](float value) { return value * weight; });
      } else {
        std::copy_n(x[row], x.width, gathered[place]);
      }
    });
    weights_.begin_expert(action.mixture, index);
    project(expert.gate, mixture.gate_bias, gathered, is_fused ? fused : gate);
    if (has_own_up) project(expert.up, mixture.up_bias, gathered, up);
    if (adapters) adapters->add_to_gate_and_up(index, gathered, is_fused ? fused : gate, up);
    device_.for_each_row(gate.count, gate.width, [&](size_t row) {
      if (is_fused) take_apart(fused, mixture.fusion, row, gate[row], up[row]);
      activate_within(device_.kernels(), {mixture.activation, mixture.limit}, gate[row],
                      is_fused || has_own_up ? up[row] : gate[row], gate.width, gate[row]);
    });
    project(expert.down, mixture.down_bias, gate, gathered);
    if (adapters) adapters->add_to_down(index, gate, gathered);
    for_each_chooser([&](size_t row, size_t place, float weight) {
      device_.kernels().add_scaled(gathered[place], mixture.weighs_inputs ? 1 : weight, out.width, out[row]);
    });
  }
}

}  // namespace snug::cpu
