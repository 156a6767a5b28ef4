#include "engine/speculation/odds.h"

#include <algorithm>
#include <cmath>

namespace snug {
namespace {

// Where each kind but the first begins.
constexpr std::array<size_t, 6> kMatchLengths = {2, 3, 4, 6, 8, 12};
constexpr std::array kLeads = {0.1, 0.2, 0.4, 0.8, 1.6, 3.2};

constexpr std::array kFirstLookupChances = {0.1, 0.25, 0.4, 0.5, 0.65, 0.8, 0.9};

}  // namespace

GuessOdds::GuessOdds(bool draft_is_copy) : any_draft_(draft_is_copy ? 0.93 : 0.7) {
  const double usual_error = draft_is_copy ? 0.2 : 2;  // In logits.
  for (size_t kind = 0; kind < kKinds; ++kind) {
    lookup_[kind] = Odds(kFirstLookupChances[kind]);
    const double lead = kind == 0 ? kLeads[0] / 2 : kLeads[kind - 1] * 1.5;
    draft_[kind] = Odds(1 - (draft_is_copy ? 0.5 : 0.7) * std::exp(-lead / usual_error));
  }
}

Odds& GuessOdds::of_lookup(size_t match_length) {
  return lookup_[std::ranges::upper_bound(kMatchLengths, match_length) - kMatchLengths.begin()];
}

Odds& GuessOdds::of_draft(double lead) {
  return draft_[std::ranges::upper_bound(kLeads, lead) - kLeads.begin()];
}

}  // namespace snug
