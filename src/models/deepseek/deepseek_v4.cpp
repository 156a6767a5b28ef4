// DeepSeek-V4. Names are DeepSeek's, or else those of transformers' modules.

#include "base/error.h"
#include "models/deepseek/compressed_attention.h"
#include "models/deepseek/family.h"
#include "models/deepseek/hyper_connections.h"
#include "models/deepseek/latent_attention.h"
#include "models/deepseek/routed_layers.h"
#include "models/experts.h"

namespace snug {
namespace {

ExpertShape read_own_experts(const Config& config, const Decoder& decoder) {
  ExpertShape experts = read_experts(config, "n_routed_experts", 256, 6);
  experts.inner_width = config.size(config.spelling({"moe_intermediate_size", "intermediate_size"}), 2048);
  experts.activation = decoder.activation;
  experts.limit = static_cast<float>(config.positive("swiglu_limit", 10));
  const std::string scoring = config.text("scoring_func", "sqrtsoftplus");
  if (scoring != "sqrtsoftplus" && scoring != "sigmoid") config.refuse_unsupported("scoring_func");
  if (!is_on_unless_null(config, "norm_topk_prob")) config.refuse_unsupported("norm_topk_prob");
  if (config.size("n_shared_experts", 1) != 1) config.refuse_unsupported("n_shared_experts");
  if (config.flag("mlp_bias", false)) config.refuse_unsupported("mlp_bias");
  experts.routing.scoring =
      scoring == "sigmoid" ? Routing::Scoring::logistic : Routing::Scoring::root_of_softplus;
  experts.routing.factor = static_cast<float>(config.positive("routed_scaling_factor", 1.5));
  if (experts.routing.chosen > Routing::kMostListed) config.refuse_unsupported("num_experts_per_tok");
  return experts;
}

// Whether a table gives each layer's experts, by the token alone.
std::vector<bool> hashed_layers(const Config& config, const Decoder& decoder) {
  if (!config.has("mlp_layer_types"))
    return leading_dense_layers(decoder, count_of(config, "num_hash_layers", 3));
  const std::vector<size_t> types =
      read_layer_types(config, "mlp_layer_types", decoder.layers, {"moe", "hash_moe"});
  return {types.begin(), types.end()};
}

Value feed_forward(ModelBuilder& model, ExpertShape experts, std::optional<uint32_t> hashed_tokens, Value x) {
  const std::string scope = model.spelling({"ffn", "mlp"});
  const std::string router = scope + ".gate";
  if (hashed_tokens) {
    experts.routing.table =
        model.declare_index_table(router + ".tid2eid", *hashed_tokens, experts.routing.chosen);
  } else {
    experts.routing.choice_bias = model.declare_tensor(
        model.spelling({router + ".bias", router + ".e_score_correction_bias"}), {experts.count});
  }
  // Declared as a matrix, since the router's bias is not a linear layer's.
  const Value scores =
      model.append(Linear{model.declare_matrix(router, experts.count, x.width)}, {x}, experts.count);
  const auto shared = [&](const char* published, const char* own, Value input, uint32_t outputs) {
    const std::string part = scope + ".shared_experts.";
    return model.linear(model.spelling({part + published, part + own}), input, outputs, Bias::none);
  };
  const Value gate = shared("w1", "gate_proj", x, experts.inner_width);
  const Value up = shared("w3", "up_proj", x, experts.inner_width);
  const Value inner = model.append(Activate{experts.activation, experts.limit}, {gate, up}, gate.width);
  const Value of_shared = shared("w2", "down_proj", inner, x.width);
  return model.add(add_experts(model, scope, experts, x, scores), of_shared);
}

}  // namespace

void build_deepseek_v4(const Config& config, ModelBuilder& model) {
  Decoder decoder(config, model,
                  {.width = 4096,
                   .mlp_width = 2048,
                   .layers = 43,
                   .heads = 64,
                   .kv_heads = 1,
                   .head_width = 512,
                   .positions = 1048576});
  const uint32_t vocabulary_size = config.size("vocab_size", 129280);
  HyperConnections connections(config, model, decoder);
  const Decoder::Sublayer attention = compressed_attention(config, model, decoder);
  const ExpertShape experts = read_own_experts(config, decoder);
  const std::vector<bool> is_hashed = hashed_layers(config, decoder);

  model.declare_vocabulary({"embed_tokens", "embed"}, {"lm_head", "head"}, vocabulary_size, decoder.width,
                           model.ties_embeddings(false));
  connections.spread(model.embed_tokens());
  for (uint32_t layer = 0; layer < decoder.layers; ++layer) {
    const Value streams = connections.around("attn", decoder.start_layer(layer), [&](Value x) {
      return attention(layer, decoder.norm(model.spelling({"attn_norm", "input_layernorm"}), x));
    });
    connections.around("ffn", streams, [&](Value x) {
      return feed_forward(model, experts, is_hashed[layer] ? std::optional(vocabulary_size) : std::nullopt,
                          decoder.norm(model.spelling({"ffn_norm", "post_attention_layernorm"}), x));
    });
    // A model that sees has these for the tokens of images, even where a table routes text.
    for (const char* const bias : {"bias", "bias_vl"})
      model.pass_over(fmt::format("layers.{}.ffn.gate.{}", layer, bias));
  }
  model.project_to_logits(decoder.norm("norm", connections.learned_sum(model.next_stage())));
  model.pass_over_all_under("mtp.");
}

}  // namespace snug
