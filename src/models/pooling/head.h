#pragma once

#include <string>

#include "graph/pooling.h"
#include "models/builder.h"

namespace snug {

// Refuses a weight whose rows cannot be read one at a time.
void require_plain_rows(ModelBuilder& model, WeightId id);

// Appends steps to a model's pooling, and declares their weights. Borrows both.
class PoolingHead {
 public:
  // Once the model's stages are built.
  PoolingHead(ModelBuilder& model, Pooling& pooling) : model_(model), pooling_(pooling) {}

  [[nodiscard]] ModelBuilder& model() const { return model_; }
  [[nodiscard]] uint32_t width() const { return pooling_.width; }

  // This comes first.
  void pool(std::vector<Pooling::Mode> modes);
  // Layers have their whole names. One that `is_unseen` is in a file that has not been read, as in a plan.
  void linear(const std::string& layer, uint32_t outputs, Bias bias, bool is_unseen = false);
  void layer_norm(const std::string& layer, double epsilon, Bias bias, bool is_unseen = false);
  void add(const Pooling::Step& step) { pooling_.steps.push_back(step); }
  // The last layer of a classifier.
  void to_labels(const std::string& layer, Bias bias);

 private:
  WeightId declare_vector(const std::string& tensor, bool is_unseen);
  WeightId declare_unseen(Weight weight);

  ModelBuilder& model_;
  Pooling& pooling_;
};

}  // namespace snug
