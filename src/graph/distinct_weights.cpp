#include "graph/distinct_weights.h"

#include <algorithm>
#include <tuple>

namespace snug {
namespace {

// All that decides how a weight is cut into tiles, and the room that they take.
auto layout_of(const Weight& weight) {
  return std::tuple(weight.role, weight.outputs, weight.inputs, weight.input_major, weight.in_encoder,
                    weight.encoding, weight.groups.has_value(), weight.line_gap_bytes, weight.mixture,
                    weight.narrowed_from, weight.is_copy, weight.adapter);
}

bool are_alike(const ModelDescription& model, const std::vector<Expert>& experts) {
  const WeightId size = experts[0].end_weight - experts[0].first_weight;
  for (size_t index = 1; index < experts.size(); ++index) {
    const Expert& expert = experts[index];
    if (expert.first_weight != experts[index - 1].end_weight ||
        expert.end_weight - expert.first_weight != size)
      return false;
    for (WeightId id = expert.first_weight; id < expert.end_weight; ++id) {
      if (layout_of(model.weights[id]) != layout_of(model.weights[id - size])) return false;
    }
  }
  return true;
}

}  // namespace

DistinctWeights::DistinctWeights(const ModelDescription& model) : model_(&model) {
  for (WeightId id = 0; id < model.weights.size();) {
    const std::optional<uint32_t> mixture = model.weights[id].mixture;
    const std::vector<Expert>* const experts = mixture ? &model.mixtures[*mixture].experts : nullptr;
    if (experts == nullptr || id != experts->front().first_weight || !are_alike(model, *experts)) {
      entries_.push_back({id++, 1});
      continue;
    }
    while (id < experts->front().end_weight)
      entries_.push_back({id++, static_cast<uint32_t>(experts->size())});
    id = experts->back().end_weight;
  }
}

size_t DistinctWeights::index_of(WeightId id) const {
  return static_cast<size_t>(std::ranges::lower_bound(entries_, id, {}, &Entry::id) - entries_.begin());
}

std::span<const Expert> DistinctWeights::experts_of(const Mixture& mixture) const {
  const bool has_one = count_of(index_of(mixture.experts[0].first_weight)) > 1;
  return std::span(mixture.experts).first(has_one ? 1 : mixture.experts.size());
}

std::vector<Placement> DistinctWeights::spread(const std::vector<Placement>& placements) const {
  std::vector<Placement> all;
  all.reserve(model_->weights.size());
  for (size_t index = 0; index < size();) {
    const size_t end = count_of(index) == 1
                           ? index + 1
                           : index_of(model_->mixtures[*(*this)[index].mixture].experts.front().end_weight);
    const std::span run = std::span(placements).subspan(index, end - index);
    for (uint64_t copy = 0; copy < count_of(index); ++copy) all.insert(all.end(), run.begin(), run.end());
    index = end;
  }
  return all;
}

}  // namespace snug
