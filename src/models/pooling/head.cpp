#include "models/pooling/head.h"

#include "base/error.h"
#include "base/file.h"

namespace snug {

void require_plain_rows(ModelBuilder& model, WeightId id) {
  const Weight& weight = model.description().weights[id];
  if (!weight.input_major && !weight.groups) return;
  refuse(
      "{}: snug does not support '{}' stored quantised or transposed, since it reads a row at a time. Use a "
      "checkpoint that stores it plainly.",
      folder_of(model.whole_config().path()), weight.name);
}

void PoolingHead::pool(std::vector<Pooling::Mode> modes) {
  const uint32_t hidden_width = model_.description().stages.back().result().width;
  pooling_.width = pooling_.widest = static_cast<uint32_t>(modes.size()) * hidden_width;
  pooling_.modes = std::move(modes);
}

WeightId PoolingHead::declare_unseen(Weight weight) {
  weight.encoding = &kF32;
  model_.description().weights.push_back(std::move(weight));
  return model_.next_weight() - 1;
}

WeightId PoolingHead::declare_vector(const std::string& tensor, bool is_unseen) {
  if (is_unseen) return declare_unseen({tensor, WeightRole::vector, 1, width()});
  return model_.binder().bind_vector(tensor, {width()});
}

void PoolingHead::linear(const std::string& layer, uint32_t outputs, Bias bias, bool is_unseen) {
  Weight weight{layer, WeightRole::table, outputs, width()};
  Linear step{is_unseen ? declare_unseen(std::move(weight)) : model_.binder().bind_layer(std::move(weight))};
  require_plain_rows(model_, step.weight);
  pooling_.width = outputs;
  pooling_.widest = std::max(pooling_.widest, outputs);
  if (bias == Bias::added) step.bias = declare_vector(layer + ".bias", is_unseen);
  add(step);
}

void PoolingHead::layer_norm(const std::string& layer, double epsilon, Bias bias, bool is_unseen) {
  Norm step{declare_vector(layer + ".weight", is_unseen), std::nullopt, static_cast<float>(epsilon), true};
  if (bias == Bias::added) step.bias = declare_vector(layer + ".bias", is_unseen);
  add(step);
}

void PoolingHead::to_labels(const std::string& layer, Bias bias) {
  linear(layer, static_cast<uint32_t>(pooling_.labels.size()), bias);
}

}  // namespace snug
