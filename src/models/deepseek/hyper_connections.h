#pragma once

#include <functional>
#include <string_view>

#include "models/decoder.h"

namespace snug {

// Manifold-constrained hyper-connections. The residual is several streams side by side, and each token has
// its own weights for reading a sublayer's input from them, writing its output to them, and mixing them.
class HyperConnections {
 public:
  // Borrows `model`.
  HyperConnections(const Config& config, ModelBuilder& model, const Decoder& decoder);

  [[nodiscard]] uint32_t width() const { return count_ * stream_width_; }
  // Every stream starts as the embedding.
  Value spread(Value embedding);
  // The streams after a sublayer, whose `name` is "attn" or "ffn".
  Value around(std::string_view name, Value streams, const std::function<Value(Value)>& sublayer);
  // The two ways in which they end as one.
  Value learned_sum(Value streams);
  Value mean(Value streams);

 private:
  // The tensors' names start with one of the prefixes.
  Value weigh(const std::string& published, const std::string& own, Value streams, uint32_t count);

  ModelBuilder& model_;
  uint32_t stream_width_;
  uint32_t count_;
  uint32_t iterations_;
  float epsilon_;
  double norm_epsilon_;
};

}  // namespace snug
