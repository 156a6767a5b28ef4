// ModernBERT: rotary positions, and a window on both sides in most layers.

#include <cmath>

#include "base/error.h"
#include "models/decoder.h"
#include "models/encoders/attention.h"
#include "models/encoders/family.h"
#include "models/pooling/head.h"

namespace snug {
namespace {

Bias bias_if(const Config& config, std::string_view key) {
  return config.flag(key, false) ? Bias::added : Bias::none;
}

double epsilon_of(const Config& config) { return config.positive("norm_eps", 1e-5); }

}  // namespace

void build_modernbert(const Config& config, ModelBuilder& model) {
  Decoder sizes(config, model,
                {.vocabulary_size = 50368,
                 .width = 768,
                 .mlp_width = 1152,
                 .layers = 22,
                 .heads = 12,
                 .positions = 8192,
                 .activation_key = "hidden_activation",
                 .activation = "gelu"});
  if (config.has("rope_scaling")) config.refuse_unsupported("rope_scaling");
  const RopeDefaults global{
      .theta_key = "global_rope_theta", .theta = 160000, .layer_type = "full_attention"};
  RopeDefaults local{.theta_key = "local_rope_theta", .layer_type = "sliding_attention"};
  if (is_set_to_null(config, local.theta_key)) local.theta = config.positive(global.theta_key, global.theta);
  const uint32_t local_rope = sizes.add_rope(local);
  const uint32_t global_rope = sizes.add_rope(global);
  const uint32_t period = config.size("global_attn_every_n_layers", 3);
  const std::vector<bool> slides =
      sizes.layers_of_type("sliding_attention", [&](uint32_t layer) { return layer % period != 0; });
  const uint32_t window = config.size("local_attention", 128) / 2 + 1;
  const Bias attention_bias = bias_if(config, "attention_bias");
  const Bias mlp_bias = bias_if(config, "mlp_bias");

  const auto norm = [&](const std::string& layer, Value x) {
    if (config.flag("norm_bias", false)) return model.layer_norm(layer, x, epsilon_of(config));
    const WeightId scale = model.declare_tensor(layer + ".weight", {x.width});
    return model.append(Norm{scale, std::nullopt, static_cast<float>(epsilon_of(config)), true}, {x},
                        x.width);
  };
  model.declare_vocabulary({"embeddings.tok_embeddings"}, {"decoder"}, config.size("vocab_size", 50368),
                           sizes.width, true);
  norm("embeddings.norm", model.embed_tokens());
  for (uint32_t layer = 0; layer < sizes.layers; ++layer) {
    Value x = sizes.start_layer(layer);
    const Value normed = layer == 0 ? x : norm("attn_norm", x);
    auto [queries, keys, values] =
        model.split_in_three(model.linear("attn.Wqkv", normed, 3 * sizes.width, attention_bias), sizes.width);
    const uint32_t rope = slides[layer] ? local_rope : global_rope;
    queries = model.apply_rope(queries, rope, sizes.head_width);
    keys = model.apply_rope(keys, rope, sizes.head_width);
    const Value attended = attend_both_ways(model, queries, keys, values,
                                            {.head_width = sizes.head_width,
                                             .scale = 1 / std::sqrt(sizes.head_width),
                                             .window = slides[layer] ? window : 0});
    x = model.add(x, model.linear("attn.Wo", attended, sizes.width, attention_bias));

    const Value fused = model.linear("mlp.Wi", norm("mlp_norm", x), 2 * sizes.mlp_width, mlp_bias);
    const Value gate = model.select(fused, 0, sizes.mlp_width);
    const Value inner =
        model.activate_gated(sizes.activation, gate, model.select(fused, sizes.mlp_width, sizes.mlp_width));
    model.add(x, model.linear("mlp.Wo", inner, sizes.width, mlp_bias));
  }
  norm("final_norm", model.next_stage());
}

void classify_modernbert(const Config& config, PoolingHead& head) {
  const std::string pooling = config.text("classifier_pooling", "cls");
  if (pooling != "cls" && pooling != "mean") config.refuse_unsupported("classifier_pooling");
  head.pool({pooling == "cls" ? Pooling::Mode::first : Pooling::Mode::mean});
  head.linear("head.dense", head.width(), bias_if(config, "classifier_bias"));
  head.add(Activate{head.model().activation("classifier_activation", "gelu")});
  head.layer_norm("head.norm", epsilon_of(config), bias_if(config, "norm_bias"));
  head.to_labels("classifier", Bias::added);
}

}  // namespace snug
