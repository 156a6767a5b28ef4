#include "backend/cpu/expert_adapters.h"

namespace snug::cpu {
namespace {

const AdaptedExperts::ExpertChanges* changes_by(const Mixture& mixture, AdapterId adapter) {
  const auto& all = mixture.adapted->changes;
  const auto found = std::ranges::lower_bound(all, adapter, {}, &AdaptedExperts::ExpertChanges::adapter);
  return found != all.end() && found->adapter == adapter ? &*found : nullptr;
}

const LowRank* low_rank_of(const Mixture& mixture, AdapterId adapter, AdaptedExperts::Projection projection,
                           uint32_t expert) {
  const AdaptedExperts::ExpertChanges* const changes = changes_by(mixture, adapter);
  if (changes == nullptr || changes->by_expert[projection].empty()) return nullptr;
  const std::optional<LowRank>& low_rank = changes->by_expert[projection][expert];
  return low_rank ? &*low_rank : nullptr;
}

// Where the gate's or up's columns lie in a row that may hold both.
struct Columns {
  size_t first = 0;
  size_t step = 1;

  Columns(bool is_fused, bool alternates, bool is_up, size_t width)
      : first(!is_fused || !is_up ? 0
              : alternates        ? 1
                                  : width),
        step(is_fused && alternates ? 2 : 1) {}
  size_t operator[](size_t index) const { return first + index * step; }
};

}  // namespace

ExpertAdapters::ExpertAdapters(Device& device, const ModelDescription& model, WeightSource& source,
                               std::byte* staging, const Rows& room, const Mixture& mixture,
                               std::span<const Segment> segments)
    : mixture_(mixture),
      products_(device, model, source, staging, reinterpret_cast<std::byte*>(room.data),
                cpu_costs::AdapterRoom(mixture, model.weights[mixture.experts[0].gate].inputs), room.count),
      gathered_(products_.adapters().data()),
      by_row_(gathered_ + room.count) {
  for_each_adapter_run(segments, room.count, [&](AdapterId adapter, size_t first, size_t count) {
    std::fill_n(by_row_ + first, count, adapter);
  });
}

void ExpertAdapters::add_to_gate_and_up(uint32_t expert, const Rows& x, const Rows& gate, const Rows& up) {
  using Experts = AdaptedExperts;
  products_.set_rows(x.count);
  const size_t width = mixture_.inner_width;
  const Rows& deltas = products_.deltas();
  products_.for_each_adapter([&](AdapterId adapter) {
    for (const Experts::Projection projection : {Experts::gate, Experts::up, Experts::gate_and_up}) {
      const LowRank* const low_rank = low_rank_of(mixture_, adapter, projection, expert);
      if (low_rank == nullptr) continue;
      products_.for_each_row(
          width, [&](size_t row, float* /*spare*/) { std::fill_n(deltas[row], deltas.width, 0.0F); });
      products_.add(*low_rank, x, deltas);
      for (const bool is_up : {false, true}) {
        if (projection == (is_up ? Experts::gate : Experts::up)) continue;
        const Columns from(projection == Experts::gate_and_up, mixture_.adapted->alternates, is_up, width);
        const Columns to(mixture_.is_fused(), mixture_.fusion == Mixture::Fusion::alternate, is_up, width);
        const Rows& sums = is_up && mixture_.fusion == Mixture::Fusion::none ? up : gate;
        products_.for_each_row(width, [&](size_t row, float* /*spare*/) {
          for (size_t i = 0; i < width; ++i) sums[row][to[i]] += deltas[row][from[i]];
        });
      }
    }
  });
}

void ExpertAdapters::add_to_down(uint32_t expert, const Rows& x, const Rows& out) {
  products_.for_each_adapter([&](AdapterId adapter) {
    if (const LowRank* const low_rank = low_rank_of(mixture_, adapter, AdaptedExperts::down, expert))
      products_.add(*low_rank, x, out);
  });
}

}  // namespace snug::cpu
