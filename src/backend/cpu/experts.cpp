// A mixture of experts on the processor. Each chosen expert is visited once, in order of number, for all the
// rows that chose it. So a row's sum has the same order whatever is cached and whatever is beside it.
// Resident experts are taken in lots, since one alone is too little work for the threads.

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

  static size_t most_rows(std::span<std::byte> room, std::span<const size_t> widths) {
    size_t floats = 0;
    for (const size_t width : widths) floats += padded_width(width);
    return room.size() / sizeof(float) / floats;
  }

  Rows take(size_t width) {
    const Rows rows{next_, rows_, width, padded_width(width)};
    next_ += rows_ * rows.stride;
    return rows;
  }

 private:
  float* next_;
  size_t rows_;
};

// More rows than this would push a lot's inputs out of the cache.
constexpr size_t kLotRows = 64;

// The chosen experts from `first` on that have room to be multiplied together. At least one, if any is left.
class Lot {
 public:
  static constexpr size_t kMostExperts = kMostTerms / 2;

  struct Member {
    uint32_t expert;
    Range rows;  // Among the lot's.

    [[nodiscard]] Rows of(const Rows& all) const {
      return {all[rows.first], rows.count, all.width, all.stride};
    }
  };

  Lot(std::span<const uint32_t> row_counts, uint32_t first, size_t most_experts, size_t room_rows) {
    for (uint32_t expert = first; expert < row_counts.size() && count_ < most_experts; ++expert) {
      if (row_counts[expert] == 0) continue;
      if (count_ > 0 && rows_ + row_counts[expert] > std::min(room_rows, kLotRows)) break;
      members_[count_++] = {expert, {rows_, row_counts[expert]}};
      rows_ += row_counts[expert];
    }
  }

  [[nodiscard]] std::span<const Member> members() const { return std::span(members_).first(count_); }
  [[nodiscard]] size_t rows() const { return rows_; }

 private:
  std::array<Member, kMostExperts> members_{};
  size_t count_ = 0;
  size_t rows_ = 0;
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
  const std::array widths{size_t{2} * mixture.routing.chosen, x.width, size_t{mixture.inner_width},
                          size_t{mixture.inner_width}, is_fused ? size_t{2} * mixture.inner_width : 0};
  // A short pass has the room of a long one, and uses it for larger lots.
  const size_t room_rows =
      mixture.adapted ? x.count
                      : std::max(x.count, std::min(kLotRows, Carver::most_rows(mixture_room_, widths)));
  Carver carver(mixture_room_, room_rows);
  const Rows choices = carver.take(widths[0]);
  const Rows gathered = carver.take(widths[1]);
  const Rows gate = carver.take(widths[2]);
  const Rows up = carver.take(widths[3]);
  const Rows fused = carver.take(widths[4]);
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

  const bool takes_lots = !adapters && plan_.expert_bytes_on_disk == 0;
  // Then all of them read the row where it is, and it is staged once.
  const bool shares_input = x.count == 1 && !mixture.weighs_inputs;
  const Rows& gate_out = is_fused ? fused : gate;
  for (uint32_t next = 0;;) {
    const Lot lot({row_counts.data(), scores.width}, next, takes_lots ? Lot::kMostExperts : 1, room_rows);
    if (lot.members().empty()) break;
    next = lot.members().back().expert + 1;
    // Calls visit(row, its place among the gathered, its weight).
    const auto for_each_chooser = [&](const auto& visit) {
      for (const Lot::Member& member : lot.members()) {
        for (size_t row = 0, place = member.rows.first; place < member.rows.first + member.rows.count;
             ++row) {
          for (const ChosenExpert& choice : choice_of(row)) {
            if (choice.expert == member.expert) visit(row, place++, choice.weight);
          }
        }
      }
    };
    const auto add_biases = [&](std::optional<WeightId> biases, const Rows& to) {
      for (const Lot::Member& member : lot.members())
        add_bias(vector_or_null(biases), member.expert, member.of(to));
    };
    for_each_chooser([&](size_t row, size_t place, float weight) {
      if (adapters) adapters->gather(row, place);
      if (mixture.weighs_inputs) {
        std::transform(x[row], x[row] + x.width, gathered[place],
                       [&](float value) { return value * weight; });
      } else if (!shares_input) {
        std::copy_n(x[row], x.width, gathered[place]);
      }
    });
    const auto input_of = [&](const Lot::Member& member) { return shares_input ? x : member.of(gathered); };
    const Lot::Member& first = lot.members()[0];

    std::array<Term, kMostTerms> terms;
    size_t count = 0;
    for (const Lot::Member& member : lot.members()) {
      const Expert& expert = mixture.experts[member.expert];
      weights_.begin_expert(action.mixture, member.expert);
      terms[count++] = {expert.gate, input_of(member), member.of(gate_out)};
      if (has_own_up) terms[count++] = {expert.up, input_of(member), member.of(up)};
    }
    multiply_together(device_, model_, std::span(terms).first(count), weights_, staging_);
    add_biases(mixture.gate_bias, gate_out);
    if (has_own_up) add_biases(mixture.up_bias, up);
    if (adapters)
      adapters->add_to_gate_and_up(first.expert, input_of(first), first.of(gate_out), first.of(up));
    device_.for_each_row(lot.rows(), gate.width, [&](size_t row) {
      if (is_fused) take_apart(fused, mixture.fusion, row, gate[row], up[row]);
      activate_within(device_.kernels(), {mixture.activation, mixture.limit}, gate[row],
                      is_fused || has_own_up ? up[row] : gate[row], gate.width, gate[row]);
    });

    count = 0;
    for (const Lot::Member& member : lot.members())
      terms[count++] = {mixture.experts[member.expert].down, member.of(gate), member.of(gathered)};
    multiply_together(device_, model_, std::span(terms).first(count), weights_, staging_);
    add_biases(mixture.down_bias, gathered);
    if (adapters) adapters->add_to_down(first.expert, first.of(gate), first.of(gathered));
    for_each_chooser([&](size_t row, size_t place, float weight) {
      device_.kernels().add_scaled(gathered[place], mixture.weighs_inputs ? 1 : weight, out.width, out[row]);
    });
  }
}

}  // namespace snug::cpu
