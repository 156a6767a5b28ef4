// GLM-5.3-Flash: hyper-connections around Kimi Delta Attention, and in every fourth layer around latent
// attention without positions, over the groups of tokens that an indexer chooses.

#include "base/error.h"
#include "models/deepseek/family.h"
#include "models/deepseek/hyper_connections.h"
#include "models/deepseek/kimi_delta_attention.h"
#include "models/deepseek/latent_attention.h"
#include "models/deepseek/routed_layers.h"
#include "models/deepseek/sparse_attention.h"
#include "models/hybrid/parts.h"

namespace snug {
namespace {

enum class Mixer { recurrent, indexes, shares_index };

std::vector<Mixer> read_mixers(const Config& config, uint32_t layers) {
  std::vector<size_t> attends(layers);
  for (uint32_t layer = 3; layer < layers; layer += 4) attends[layer] = 1;
  if (config.has("layer_types")) {
    attends = read_layer_types(
        config, "layer_types", layers,
        {"linear_attention", "indexed_attention", "deepseek_sparse_attention", "full_attention"});
  }
  const std::vector<bool> shares = shared_indexers(config, layers);
  std::vector<Mixer> mixers;
  for (uint32_t layer = 0; layer < layers; ++layer) {
    if (attends[layer] != 0 && shares[layer] && std::ranges::count(mixers, Mixer::indexes) == 0) {
      config.refuse_value(config.spelling({"indexer_types", "index_topk_pattern", "index_topk_freq"}),
                          "which leaves the first layer of attention no indexer. Correct it.");
    }
    mixers.push_back(attends[layer] == 0 ? Mixer::recurrent
                     : shares[layer]     ? Mixer::shares_index
                                         : Mixer::indexes);
  }
  return mixers;
}

// Whether the next layer of attention from this one on takes an earlier layer's choice.
bool is_given_choice(const std::vector<Mixer>& mixers, uint32_t layer) {
  while (layer < mixers.size() && mixers[layer] == Mixer::recurrent) ++layer;
  return layer < mixers.size() && mixers[layer] == Mixer::shares_index;
}

class PoolingIndexer {
 public:
  PoolingIndexer(const Config& config, ModelBuilder& model)
      : model_(model),
        width_(model.explicit_head_width("index_head_dim", 128, 1)),
        heads_(read_indexer_heads(config, "index_n_heads", 32, width_)),
        group_tokens_(read_group_tokens(config, "index_kpool", 16)),
        count_(read_chosen_count(config, "index_topk", 2048, group_tokens_)) {
    // The first few tokens would then attend to nothing.
    if (!config.flag("index_kpool_always_select_tail", true))
      config.refuse_unsupported("index_kpool_always_select_tail");
  }

  [[nodiscard]] uint32_t count() const { return count_; }
  [[nodiscard]] KeyChoice choice_of(Value numbers) const { return {numbers, group_tokens_, true}; }

  [[nodiscard]] Value choose(Value x, Value query_latent) const {
    constexpr double kKeyEpsilon = 1e-6;
    const std::string scope = "self_attn.indexer.";
    const Value keys =
        model_.layer_norm(scope + "k_norm", model_.linear(scope + "wk", x, width_, Bias::none), kKeyEpsilon);
    const Value gates = model_.linear(scope + "index_kpool_compress_gate", x, width_, Bias::none);
    const WeightId biases =
        model_.declare_tensor(scope + "index_kpool_compress_ape", {group_tokens_, width_});
    const StateSlot groups =
        compress_keys(model_, keys, gates, {.group_tokens = group_tokens_, .biases = biases});
    const Value queries = model_.linear(scope + "wq_b", query_latent, heads_ * width_, Bias::none);
    return choose_keys(model_, groups, queries, model_.linear(scope + "weights_proj", x, heads_, Bias::none),
                       count_);
  }

 private:
  ModelBuilder& model_;
  uint32_t width_;
  uint32_t heads_;
  uint32_t group_tokens_;
  uint32_t count_;
};

}  // namespace

void build_glm5_next(const Config& config, ModelBuilder& model) {
  for (const std::string_view key : {"mhc", "mla_use_nope"}) {
    if (!config.flag(key, true)) config.refuse_unsupported(key);
  }
  if (count_of(config, "qk_rope_head_dim", 0) != 0) config.refuse_unsupported("qk_rope_head_dim");
  if (model.activation("hidden_act", "silu") != Activation::silu) config.refuse_unsupported("hidden_act");
  // Its head_dim is that of what rotates, which is 0.
  const Config for_decoder = hybrid::restated(config, {{"head_dim", Json()}});
  Decoder decoder(for_decoder, model,
                  {.vocabulary_size = 154880,
                   .width = 4096,
                   .mlp_width = 12288,
                   .layers = 45,
                   .heads = 64,
                   .positions = 1048576,
                   .epsilon = 1e-5});
  decoder.activation_limit = static_cast<float>(config.positive("swiglu_limit", 10));
  const std::vector<Mixer> mixers = read_mixers(config, decoder.layers);
  HyperConnections connections(config, model, decoder);
  const Decoder::Sublayer feed_forward =
      routed_layers(config, model, decoder, {.experts = 288},
                    listed_dense_layers(config, decoder, count_of(config, "first_k_dense_replace", 3)));
  const Decoder::Sublayer recurrence = kimi_delta_attention(config, model, decoder);
  const PoolingIndexer indexer(config, model);
  Value chosen;
  const Decoder::Sublayer attention = latent_attention(
      config, model, decoder,
      {.plain_width = 256, .value_width = 256, .rotary_width = 0, .norms_follow_config = true},
      [&](uint32_t layer, Value x, Value query_latent) {
        if (mixers[layer] == Mixer::indexes) chosen = indexer.choose(x, query_latent);
        return indexer.choice_of(chosen);
      });

  connections.spread(decoder.embed());
  for (uint32_t layer = 0; layer < decoder.layers; ++layer) {
    Value streams = decoder.start_layer(layer);
    // A choice that a later layer shares goes to it beside the streams.
    if (is_given_choice(mixers, layer)) {
      chosen = model.select(streams, connections.width(), indexer.count());
      streams = model.select(streams, 0, connections.width());
      model.pass_over_all_under(fmt::format("layers.{}.self_attn.indexer.", layer));
    }
    streams = connections.around("attn", streams, [&](Value x) {
      return (mixers[layer] == Mixer::recurrent ? recurrence : attention)(layer,
                                                                          decoder.norm("input_layernorm", x));
    });
    streams = connections.around("ffn", streams, [&](Value x) {
      return feed_forward(layer, decoder.norm("post_attention_layernorm", x));
    });
    if (is_given_choice(mixers, layer + 1)) model.join(streams, chosen, 1);
    if (layer + 1 == decoder.layers) connections.mean(streams);
  }
  decoder.head();
  pass_over_prediction_layers(config, model, decoder);
}

}  // namespace snug
