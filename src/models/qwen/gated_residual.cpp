#include "models/qwen/gated_residual.h"

#include "base/error.h"
#include "graph/scratch_layout.h"
#include "models/qwen/hybrid.h"

namespace snug::qwen {

GatedResidual::GatedResidual(const Config& config, ModelBuilder& model, const Decoder& decoder)
    : model_(model),
      decoder_(decoder),
      count_(config.size("hc_count", 4)),
      rank_(config.size("hc_lowrank", 320)),
      norm_form_(norm_form(config)) {
  constexpr uint32_t kMostStreams = 16;
  if (count_ < 2 || count_ > kMostStreams || width() > Config::kMostSize) {
    config.refuse_value("hc_count",
                        fmt::format("but snug supports only from 2 to {} streams, of {} columns in all. "
                                    "Use another model.",
                                    kMostStreams, Config::kMostSize));
  }
  // Each stream is normed as a head is.
  if (decoder.width > ModelBuilder::kMostHeadWidth && padded_width(decoder.width) != decoder.width)
    config.refuse_unsupported("hidden_size");
}

Value GatedResidual::start(Value x) const {
  Value streams = x;
  for (uint32_t stream = 1; stream < count_; ++stream) streams = model_.join(streams, x, 1);
  return streams;
}

Value GatedResidual::norm(std::string_view layer, Value streams) const {
  const WeightId scale = model_.declare_tensor(fmt::format("{}.weight", layer), {streams.width}, norm_form_);
  return model_.affine(model_.plain_rms_norm(streams, decoder_.epsilon, decoder_.width), scale);
}

Value GatedResidual::share_out(Value x, Value gates) const {
  const auto share = [&](uint32_t stream) { return model_.gate(x, model_.select(gates, stream, 1)); };
  Value streams = share(0);
  for (uint32_t stream = 1; stream < count_; ++stream) streams = model_.join(streams, share(stream), 1);
  return streams;
}

Value GatedResidual::mix(std::string_view scope, Value normed) const {
  const Value down = model_.linear(fmt::format("{}.input_mix_weight_down", scope), normed, rank_, Bias::none);
  const Value inner = model_.activate(Activation::silu, model_.scale(down, 1.0 / count_));
  const Value gated = model_.gate(
      normed, model_.linear(fmt::format("{}.input_mix_weight_up", scope), inner, width(), Bias::none));
  Value sum = model_.select(gated, 0, decoder_.width);
  for (uint32_t stream = 1; stream < count_; ++stream)
    sum = model_.add(sum, model_.select(gated, stream * decoder_.width, decoder_.width));
  return model_.scale(sum, 1.0 / count_);
}

Value GatedResidual::around(std::string_view scope, Value streams,
                            const std::function<Value(Value)>& sublayer) const {
  const Value normed = norm(fmt::format("{}.hc_norm", scope), streams);
  const Value gates = model_.scale(
      model_.linear(fmt::format("{}.block_inject_weight", scope), normed, count_, Bias::none), 1.0 / count_);
  return model_.add(streams, share_out(model_.scale(sublayer(mix(scope, normed)), 2), gates));
}

Value GatedResidual::finish(std::string_view scope, Value streams) const {
  return mix(scope, norm(fmt::format("{}.hc_norm", scope), streams));
}

}  // namespace snug::qwen
