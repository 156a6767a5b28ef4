#include "models/deepseek/hyper_connections.h"

#include "base/error.h"

namespace snug {

HyperConnections::HyperConnections(const Config& config, ModelBuilder& model, const Decoder& decoder)
    : model_(model),
      stream_width_(decoder.width),
      count_(config.size("hc_mult", 4)),
      iterations_(config.size("hc_sinkhorn_iters", 20)),
      epsilon_(static_cast<float>(config.positive("hc_eps", 1e-6))),
      norm_epsilon_(decoder.epsilon) {
  constexpr uint32_t kMostIterations = 1024;
  if (count_ > WeighStreams::kMostStreams || width() > Config::kMostSize) {
    config.refuse_value("hc_mult",
                        fmt::format("but the limit is {} streams and {} columns in all. Correct it.",
                                    WeighStreams::kMostStreams, Config::kMostSize));
  }
  if (iterations_ > kMostIterations)
    config.refuse_value("hc_sinkhorn_iters",
                        fmt::format("but the limit is {}. Correct it.", kMostIterations));
}

Value HyperConnections::spread(Value embedding) { return model_.append(MixStreams{1}, {embedding}, width()); }

Value HyperConnections::weigh(const std::string& published, const std::string& own, Value streams,
                              uint32_t count) {
  const auto named = [&](const char* part) { return model_.spelling({published + part, own + part}); };
  const Value scores =
      model_.linear(named("fn"), model_.plain_rms_norm(streams, norm_epsilon_), count, Bias::none);
  const WeightId scales = model_.declare_tensor(named("scale"), {count == count_ ? 1U : 3U});
  const WeightId biases = model_.declare_tensor(named("base"), {count});
  return model_.append(WeighStreams{count_, scales, biases, iterations_, epsilon_}, {scores}, count);
}

Value HyperConnections::around(std::string_view name, Value streams,
                               const std::function<Value(Value)>& sublayer) {
  const Value weights =
      weigh(fmt::format("hc_{}_", name), fmt::format("{}_hc.", name), streams, (2 + count_) * count_);
  const Value output = sublayer(model_.append(MixStreams{count_}, {streams, weights}, stream_width_));
  const Value mixed = model_.append(MixStreams{count_, 2 * count_}, {streams, weights}, width());
  return model_.add(mixed, model_.append(MixStreams{1, count_}, {output, weights}, width()));
}

Value HyperConnections::learned_sum(Value streams) {
  const Value weights = weigh("hc_head_", "hc_head.hc_", streams, count_);
  return model_.append(MixStreams{count_}, {streams, weights}, stream_width_);
}

Value HyperConnections::mean(Value streams) {
  return model_.scale(model_.append(MixStreams{count_}, {streams}, stream_width_), 1.0 / count_);
}

}  // namespace snug
