#pragma once

#include <span>
#include <vector>

#include "graph/description.h"
#include "graph/placement.h"

namespace snug {

// The weight after `id`, passing over all of a mixture's experts but the first.
inline WeightId next_past_experts(const ModelDescription& model, WeightId id) {
  const std::optional<uint32_t> mixture = model.weights[id].mixture;
  if (!mixture) return id + 1;
  const std::vector<Expert>& experts = model.mixtures[*mixture].experts;
  return id + 1 == experts[0].end_weight ? experts.back().end_weight : id + 1;
}

// A model's weights in order, except that where a mixture's experts are alike in shape and encoding, the
// first stands for all. Planning goes by this list, which may be a hundredth as long. Borrows the model.
class DistinctWeights {
 public:
  explicit DistinctWeights(const ModelDescription& model);

  [[nodiscard]] const ModelDescription& model() const { return *model_; }
  [[nodiscard]] size_t size() const { return entries_.size(); }
  [[nodiscard]] const Weight& operator[](size_t index) const { return model_->weights[id_of(index)]; }
  [[nodiscard]] WeightId id_of(size_t index) const { return entries_[index].id; }
  // How many of the model's weights it stands for.
  [[nodiscard]] uint64_t count_of(size_t index) const { return entries_[index].count; }
  // Of this weight, or else of the next one that is listed.
  [[nodiscard]] size_t index_of(WeightId id) const;
  // Those whose weights are listed.
  [[nodiscard]] std::span<const Expert> experts_of(const Mixture& mixture) const;

  // From one for each weight of the list to one for each of the model.
  [[nodiscard]] std::vector<Placement> spread(const std::vector<Placement>& placements) const;

 private:
  struct Entry {
    WeightId id;
    uint32_t count;
  };

  const ModelDescription* model_;
  std::vector<Entry> entries_;
};

}  // namespace snug
