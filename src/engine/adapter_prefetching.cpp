// The dispatcher reads ahead only for the adapters of the pass, since a tile that nobody takes stays in the
// way.

#include "engine/dispatcher.h"
#include "graph/adapters.h"

namespace snug {

bool Dispatcher::note_adapters(const Pass& pass) {
  if (!streams_adapters_ || pass.part == Part::draft) return false;
  std::swap(adapters_, last_adapters_);
  adapters_.clear();
  narrow_adapters_.clear();
  const auto add = [](std::vector<AdapterId>& list, AdapterId adapter) {
    const auto place = std::ranges::lower_bound(list, adapter);
    if (place == list.end() || *place != adapter) list.insert(place, adapter);
  };
  for (const Segment& segment : pass.segments) {
    add(adapters_, segment.adapter);
    if (segment.logit_rows > 0) add(narrow_adapters_, segment.adapter);
  }
  return adapters_ != last_adapters_;
}

void Dispatcher::prefetch(const Adapt& action, bool is_narrow) {
  using Kind = AdaptedLayer::Kind;
  const AdaptedLayer& layer = *action.layer;
  for (const AdapterId adapter : is_narrow ? narrow_adapters_ : adapters_) {
    const Change* const change = layer.change_by(adapter);
    if (change == nullptr) continue;
    if (layer.kind == Kind::low_rank && change->low_rank) {
      weights_.prefetch(change->low_rank->down);
      weights_.prefetch(change->low_rank->up);
    }
    if (layer.kind == Kind::table && change->low_rank) weights_.prefetch(change->low_rank->up);
    if (layer.kind == Kind::matrix && change->replacement) weights_.prefetch(*change->replacement);
    if (layer.kind == Kind::matrix && change->token_rows) weights_.prefetch(*change->token_rows);
  }
}

}  // namespace snug
