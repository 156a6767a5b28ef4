// DeepSeek-V3.2 and GLM-5. An indexer chooses the `index_topk` tokens that each token attends to.

#include "models/deepseek/sparse_attention.h"

#include <algorithm>

#include "base/error.h"
#include "models/deepseek/family.h"
#include "models/deepseek/latent_attention.h"
#include "models/deepseek/routed_layers.h"

namespace snug {
namespace {

// Its norm does not follow the config.
constexpr double kKeyEpsilon = 1e-6;

// The scores' two factors are left out, since they do not change which are best.
class LightningIndexer {
 public:
  LightningIndexer(const Config& config, ModelBuilder& model, const Decoder& decoder, uint32_t usual_heads,
                   bool interleaves)
      : model_(model),
        width_(model.explicit_head_width("index_head_dim", 128, 1)),
        heads_(read_indexer_heads(config, "index_n_heads", usual_heads, width_)),
        count_(read_chosen_count(config, "index_topk", 2048)) {
    if (config.flag("indexer_rope_interleave", interleaves) != interleaves)
      config.refuse_unsupported("indexer_rope_interleave");
    const uint32_t rotary_width = config.size("qk_rope_head_dim", 64);
    if (rotary_width > width_)
      config.refuse_value("index_head_dim", "but must be at least qk_rope_head_dim. Correct it.");
    Rope rope = read_rope(config, rotary_width, decoder.positions).rope;
    rope.pairs_neighbours = interleaves;
    rope_ = model.add_rope(std::move(rope));
  }

  [[nodiscard]] uint32_t count() const { return count_; }

  [[nodiscard]] Value choose(Value x, Value query_latent) const {
    const Value queries = model_.apply_rope(
        model_.linear("self_attn.indexer.wq_b", query_latent, heads_ * width_, Bias::none), rope_, width_);
    const Value projected = model_.linear("self_attn.indexer.wk", x, width_, Bias::none);
    const Value keys = model_.apply_rope(
        model_.layer_norm("self_attn.indexer.k_norm", projected, kKeyEpsilon), rope_, width_);
    const Value weights = model_.linear("self_attn.indexer.weights_proj", x, heads_, Bias::none);
    return choose_keys(model_, cache_keys(model_, keys, width_), queries, weights, count_);
  }

 private:
  ModelBuilder& model_;
  uint32_t width_;
  uint32_t heads_;
  uint32_t count_;
  uint32_t rope_ = 0;
};

// A choice that the next layer shares goes to it beside the stream.
void build_layers(const Config& config, ModelBuilder& model, Decoder& decoder,
                  const LightningIndexer& indexer, const std::vector<bool>& shares, LatentDefaults latents,
                  const RoutedDefaults& experts) {
  const Decoder::Sublayer feed_forward =
      routed_layers(config, model, decoder, experts,
                    listed_dense_layers(config, decoder, count_of(config, "first_k_dense_replace", 3)));
  latents.always_interleaves = true;
  Value chosen;
  const Decoder::Sublayer attention =
      latent_attention(config, model, decoder, latents, [&](uint32_t layer, Value x, Value query_latent) {
        if (!shares[layer]) chosen = indexer.choose(x, query_latent);
        return KeyChoice{chosen};
      });
  decoder.embed();
  for (uint32_t layer = 0; layer < decoder.layers; ++layer) {
    Value x = decoder.start_layer(layer);
    if (shares[layer]) {
      chosen = model.select(x, decoder.width, indexer.count());
      x = model.select(x, 0, decoder.width);
      model.pass_over_all_under(fmt::format("layers.{}.self_attn.indexer.", layer));
    }
    x = model.add(x, attention(layer, decoder.norm("input_layernorm", x)));
    x = model.add(x, feed_forward(layer, decoder.norm("post_attention_layernorm", x)));
    if (layer + 1 < decoder.layers && shares[layer + 1]) model.join(x, chosen, 1);
  }
  decoder.head();
  pass_over_prediction_layers(config, model, decoder);
}

}  // namespace

std::vector<bool> shared_indexers(const Config& config, uint32_t layers) {
  const std::string_view key = config.spelling({"indexer_types", "index_topk_pattern"});
  const Json& listed = config.values()[key];
  std::vector<bool> shares;
  if (listed.is_null()) {
    const uint32_t period = std::max(count_of(config, "index_topk_freq", 1), 1U);
    const uint32_t offset = count_of(config, "index_skip_topk_offset", 2);
    for (uint32_t layer = 0; layer < layers; ++layer)
      shares.push_back((std::max(layer + 1, offset) - offset) % period != 0);
    if (shares[0])
      config.refuse_value("index_skip_topk_offset", "which leaves the first layer no indexer. Correct it.");
    return shares;
  }
  bool is_known = true;
  const auto note = [&](bool is_shared, bool is_full) {
    shares.push_back(is_shared);
    is_known = is_known && (is_shared || is_full);
  };
  if (listed.is_string()) {
    for (const char letter : listed.string()) note(letter == 'S', letter == 'F');
  } else if (listed.is_array()) {
    for (const Json& name : listed.array())
      note(name.is_string() && name.string() == "shared", name.is_string() && name.string() == "full");
  }
  if (!is_known || shares.size() < layers || shares[0]) {
    config.refuse_value(key,
                        fmt::format(R"(but must say "full" (F) or "shared" (S) for each of the {} layers, )"
                                    R"(and "full" for the first. Correct it.)",
                                    layers));
  }
  shares.resize(layers);
  return shares;
}

void build_deepseek_v32(const Config& config, ModelBuilder& model) {
  Decoder decoder(config, model,
                  {.vocabulary_size = 129280,
                   .width = 7168,
                   .mlp_width = 18432,
                   .layers = 61,
                   .heads = 128,
                   .head_width = 64,
                   .positions = 163840});
  build_layers(config, model, decoder, LightningIndexer(config, model, decoder, 64, false),
               std::vector<bool>(decoder.layers), {}, {.groups = 8, .kept_groups = 4});
}

void build_glm_moe_dsa(const Config& config, ModelBuilder& model) {
  Decoder decoder(config, model,
                  {.vocabulary_size = 154880,
                   .width = 6144,
                   .mlp_width = 12288,
                   .layers = 78,
                   .heads = 64,
                   .head_width = 64,
                   .positions = 202752,
                   .epsilon = 1e-5});
  build_layers(config, model, decoder, LightningIndexer(config, model, decoder, 32, true),
               shared_indexers(config, decoder.layers),
               {.query_rank = 2048, .plain_width = 192, .value_width = 256}, {});
}

}  // namespace snug
