#include "backend/cpu/routing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backend/cpu/scalars.h"
#include "base/error.h"

namespace snug::cpu {
namespace {

template <typename Item>
using ByExpert = std::array<Item, Routing::kMostExperts>;

// Puts the `count` of the candidates with the highest merits first.
void bring_best_forward(std::span<uint32_t> candidates, const ByExpert<float>& merits, size_t count) {
  std::ranges::partial_sort(
      candidates, candidates.begin() + static_cast<ptrdiff_t>(count),
      [&](uint32_t a, uint32_t b) { return merits[a] != merits[b] ? merits[a] > merits[b] : a < b; });
}

float orderly(float merit) { return std::isnan(merit) ? -INFINITY : merit; }

// Leaves only the experts of the best groups, and returns how many.
size_t keep_best_groups(const Routing& routing, const ByExpert<float>& merits,
                        std::span<uint32_t> candidates) {
  const size_t size = candidates.size() / routing.groups;
  ByExpert<float> group_merits{};
  ByExpert<uint32_t> groups{};
  for (uint32_t group = 0; group < routing.groups; ++group) {
    const std::span<uint32_t> members = candidates.subspan(group * size, size);
    bring_best_forward(members, merits, 2);
    group_merits[group] = orderly(merits[members[0]] + merits[members[1]]);
    groups[group] = group;
  }
  bring_best_forward(std::span(groups).first(routing.groups), group_merits, routing.kept_groups);
  for (size_t at = 0; at < routing.kept_groups * size; ++at)
    candidates[at] = static_cast<uint32_t>(groups[at / size] * size + at % size);
  return routing.kept_groups * size;
}

// Of a softmax, the numerator.
float weight_of(const Routing& routing, float score, float largest) {
  if (routing.scoring == Routing::Scoring::softmax) return std::exp(score - largest);
  return routing.scoring == Routing::Scoring::logistic ? logistic(score) : std::sqrt(softplus(score));
}

}  // namespace

void choose_experts(const Routing& routing, std::span<const float> scores, const float* bias,
                    std::span<ChosenExpert> chosen) {
  const bool is_softmax = routing.scoring == Routing::Scoring::softmax;
  ByExpert<float> merits{};
  ByExpert<uint32_t> all{};
  for (uint32_t expert = 0; expert < scores.size(); ++expert) {
    merits[expert] =
        orderly(is_softmax ? scores[expert]
                           : weight_of(routing, scores[expert], 0) + (bias != nullptr ? bias[expert] : 0));
    all[expert] = expert;
  }
  std::span<uint32_t> candidates = std::span(all).first(scores.size());
  if (routing.kept_groups < routing.groups)
    candidates = candidates.first(keep_best_groups(routing, merits, candidates));
  bring_best_forward(candidates, merits, chosen.size());
  for (size_t rank = 0; rank < chosen.size(); ++rank) chosen[rank].expert = candidates[rank];
  weigh_experts(routing, scores, chosen);
}

void check_listed_experts(const Weight& table, uint32_t token, std::span<const float> numbers,
                          size_t expert_count) {
  for (const float number : numbers) {
    if (number >= 0 && number < static_cast<float>(expert_count)) continue;
    refuse("the tensor '{}' sends the token {} to the expert {}, but there are {}. Download the model again.",
           table.name, token, number, expert_count);
  }
}

void weigh_experts(const Routing& routing, std::span<const float> scores, std::span<ChosenExpert> chosen) {
  const float largest = std::ranges::max(scores);
  float total = 1e-20F;
  for (ChosenExpert& choice : chosen) {
    choice.weight = weight_of(routing, scores[choice.expert], largest);
    total += choice.weight;
  }
  if (!routing.normalises) {
    total = routing.scoring == Routing::Scoring::softmax
                ? std::accumulate(
                      scores.begin(), scores.end(), 0.0F,
                      [&](float sum, float score) { return sum + weight_of(routing, score, largest); })
                : 1;
  }
  for (ChosenExpert& choice : chosen) choice.weight = choice.weight / total * routing.factor;
}

void merge_repeats(std::span<ChosenExpert> chosen) {
  for (ChosenExpert& choice : chosen) {
    ChosenExpert& first = *std::ranges::find(chosen, choice.expert, &ChosenExpert::expert);
    if (&first == &choice) continue;
    first.weight += choice.weight;
    choice.expert = ChosenExpert::kNone;
  }
}

void scale_choices(const float* scales, std::span<ChosenExpert> chosen) {
  for (ChosenExpert& choice : chosen) choice.weight *= scales != nullptr ? scales[choice.expert] : 1;
}

}  // namespace snug::cpu
