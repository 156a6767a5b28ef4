#pragma once

#include <functional>
#include <string_view>

#include "models/decoder.h"

namespace snug::qwen {

// Qwen4's residual is several streams side by side. Learned gates mix them into each sublayer's input, and
// share its output out among them.
class GatedResidual {
 public:
  // Borrows all three.
  GatedResidual(const Config& config, ModelBuilder& model, const Decoder& decoder);

  [[nodiscard]] uint32_t count() const { return count_; }
  [[nodiscard]] uint32_t width() const { return count_ * decoder_.width; }

  // Each stream starts as x.
  Value start(Value x) const;
  Value around(std::string_view scope, Value streams, const std::function<Value(Value)>& sublayer) const;
  [[nodiscard]] Value finish(std::string_view scope, Value streams) const;

  // RMS norm of each stream, with a scale for every column of them all.
  [[nodiscard]] Value norm(std::string_view layer, Value streams) const;
  // For each stream, x times the logistic function of that column of the gates.
  [[nodiscard]] Value share_out(Value x, Value gates) const;

 private:
  [[nodiscard]] Value mix(std::string_view scope, Value normed) const;

  ModelBuilder& model_;
  const Decoder& decoder_;
  uint32_t count_;
  uint32_t rank_;
  VectorForm norm_form_;
};

}  // namespace snug::qwen
