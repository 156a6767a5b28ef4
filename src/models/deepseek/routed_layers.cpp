#include "models/deepseek/routed_layers.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "models/deepseek/latent_attention.h"
#include "models/experts.h"
#include "models/mtp.h"

namespace snug {
namespace {

ExpertShape read_routed_experts(const Config& config, const RoutedDefaults& defaults) {
  if (config.text("scoring_func", "sigmoid") != "sigmoid") config.refuse_unsupported("scoring_func");
  if (config.text("topk_method", "noaux_tc") != "noaux_tc") config.refuse_unsupported("topk_method");
  if (config.size("moe_layer_freq", 1) != 1) config.refuse_unsupported("moe_layer_freq");
  ExpertShape experts = read_experts(config, "n_routed_experts", defaults.experts, defaults.chosen);
  experts.inner_width = config.size("moe_intermediate_size", defaults.inner_width);
  Routing& routing = experts.routing;
  routing.scoring = Routing::Scoring::logistic;
  routing.normalises = is_on_unless_null(config, "norm_topk_prob");
  routing.factor = static_cast<float>(config.positive("routed_scaling_factor", defaults.factor));
  routing.groups = config.size("n_group", defaults.groups);
  routing.kept_groups = config.size("topk_group", defaults.kept_groups);
  if (experts.count % routing.groups != 0 || experts.count < 2 * routing.groups)
    config.refuse_value(
        "n_group", fmt::format("but must cut the {} experts into equal groups of two or more. Correct it.",
                               experts.count));
  if (routing.kept_groups > routing.groups ||
      routing.kept_groups * (experts.count / routing.groups) < routing.chosen)
    config.refuse_value("topk_group",
                        "but must be at most n_group, and leave enough experts to choose from. Correct it.");
  return experts;
}

}  // namespace

std::vector<size_t> read_layer_types(const Config& config, std::string_view key, uint32_t layers,
                                     std::initializer_list<std::string_view> names) {
  const Json& list = config.values()[key];
  std::vector<size_t> types;
  for (size_t layer = 0; layer < layers; ++layer) {
    const bool is_named = list.is_array() && layer < list.array().size() && list.array()[layer].is_string();
    types.push_back(std::ranges::find(names, is_named ? list.array()[layer].string() : "") - names.begin());
    if (types.back() < names.size()) continue;
    config.refuse_value(
        key, fmt::format(R"(but snug supports only "{}" for each of the {} layers. Use another model.)",
                         join({names.begin(), names.end()}, R"(" or ")"), layers));
  }
  return types;
}

std::vector<bool> leading_dense_layers(const Decoder& decoder, uint32_t count) {
  std::vector<bool> is_dense(std::min(count, decoder.layers), true);
  is_dense.resize(decoder.layers, false);
  return is_dense;
}

std::vector<bool> listed_dense_layers(const Config& config, const Decoder& decoder, uint32_t usual_count) {
  if (!config.has("mlp_layer_types")) return leading_dense_layers(decoder, usual_count);
  const std::vector<size_t> types =
      read_layer_types(config, "mlp_layer_types", decoder.layers, {"sparse", "dense"});
  return {types.begin(), types.end()};
}

Decoder::Sublayer routed_layers(const Config& config, ModelBuilder& model, Decoder& decoder,
                                const RoutedDefaults& defaults, std::vector<bool> is_dense) {
  ExpertShape experts = read_routed_experts(config, defaults);
  experts.activation = decoder.activation;
  experts.limit = decoder.activation_limit;
  const uint64_t shared_width = uint64_t{experts.inner_width} * config.size("n_shared_experts", 1);
  if (shared_width > Config::kMostSize) config.refuse_unsupported("n_shared_experts");
  return [&model, &decoder, experts, shared_width, is_dense = std::move(is_dense)](uint32_t layer,
                                                                                   Value x) mutable {
    if (layer < is_dense.size() && is_dense[layer]) return decoder.mlp(x);
    const Value shared = decoder.mlp_under("mlp.shared_experts", x, static_cast<uint32_t>(shared_width));
    experts.routing.choice_bias = model.declare_tensor("mlp.gate.e_score_correction_bias", {experts.count});
    return model.add(
        add_experts(model, "mlp", experts, x, model.linear("mlp.gate", x, experts.count, Bias::none)),
        shared);
  };
}

void pass_over_prediction_layers(const Config& config, ModelBuilder& model, const Decoder& decoder) {
  const uint32_t count =
      count_of(config, config.spelling({"num_nextn_predict_layers", "num_mtp_layers", "num_mtp_modules"}), 1);
  for (uint32_t extra = 0; extra < std::min(count, ModelBuilder::kMostLayers); ++extra)
    model.pass_over_all_under(fmt::format("layers.{}.", decoder.layers + extra));
}

void build_with_mtp(const Config& config, ModelBuilder& model, Decoder& decoder,
                    const Decoder::Sublayer& attention, const Decoder::Sublayer& feed_forward) {
  decoder.build(attention, feed_forward);
  describe_mtp(model, decoder, after_last_layer(decoder), count_of(config, "num_nextn_predict_layers", 0) > 0,
               decoder.layers, attention, feed_forward);
  pass_over_prediction_layers(config, model, decoder);
}

}  // namespace snug
