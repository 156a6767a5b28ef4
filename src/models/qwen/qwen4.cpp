// Qwen4, dense and with experts: Qwen3.5 with a gated residual, sparse attention and n-gram embeddings.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "models/qwen/family.h"
#include "models/qwen/hybrid.h"
#include "models/qwen/mixture.h"
#include "models/qwen/ngram_embedding.h"
#include "models/sparse.h"

namespace snug {
namespace {

constexpr DecoderDefaults kSizes = {.vocabulary_size = 248320,
                                    .width = 2048,
                                    .mlp_width = 12288,
                                    .layers = 40,
                                    .heads = 16,
                                    .kv_heads = 2,
                                    .head_width = 256,
                                    .positions = 32768};

// An indexer scores blocks of a few tokens by the mean of their keys. A token attends to the best blocks, and
// to the one that is not yet whole.
class BlockSparseAttention {
 public:
  BlockSparseAttention(const Config& config, ModelBuilder& model, Decoder& decoder, uint32_t usual_heads)
      : model_(model),
        decoder_(decoder),
        width_(model.explicit_head_width("indexer_head_dim", 256, 1)),
        heads_(read_indexer_heads(config, "indexer_n_heads", usual_heads, width_)),
        block_tokens_(read_group_tokens(config, "indexer_compress_ratio", 4)),
        chosen_blocks_(read_chosen_count(config, "indexer_budget", 2048, block_tokens_)),
        norm_form_(qwen::norm_form(config)) {
    if (config.size("indexer_kv_heads", 1) != 1) config.refuse_unsupported("indexer_kv_heads");
    // For text, the three axes of its multimodal positions are all the same.
    RopeSettings settings = read_rope(config, decoder.head_width, decoder.positions);
    if (2 * settings.rope.frequencies.size() > width_)
      config.refuse_value("indexer_head_dim", "but must hold all the columns that RoPE turns. Correct it.");
    rope_ = decoder.add_rope(std::move(settings));
  }

  Value operator()(Value x) const {
    const Value chosen = choose(x);
    return qwen::gated_attention(model_, decoder_, x, [&](Value queries, Value keys, Value values) {
      const uint32_t width = decoder_.head_width;
      queries = norm_and_rotate("self_attn.q_norm", queries, width);
      const StateSlot slot =
          cache_keys_and_values(model_, norm_and_rotate("self_attn.k_norm", keys, width), values, width);
      const AttendSparsely action{.state = slot,
                                  .scale = static_cast<float>(1 / std::sqrt(width)),
                                  .run = block_tokens_,
                                  .sees_tail = true};
      return attend_sparsely(model_, action, queries, chosen);
    });
  }

 private:
  [[nodiscard]] Value norm_and_rotate(std::string_view layer, Value x, uint32_t width) const {
    return model_.apply_rope(model_.rms_norm(layer, x, decoder_.epsilon, width), rope_, width);
  }

  // The queries and the key. llama.cpp's converter takes their projection apart.
  [[nodiscard]] std::pair<Value, Value> project(Value x) const {
    if (model_.has_any_under("self_attn.indexer.q_proj.")) {
      return {model_.linear("self_attn.indexer.q_proj", x, heads_ * width_, Bias::none),
              model_.linear("self_attn.indexer.k_proj", x, width_, Bias::none)};
    }
    const Value fused =
        model_.linear("self_attn.indexer.index_qk_proj", x, (heads_ + 1) * width_, Bias::none);
    return {model_.select(fused, 0, heads_ * width_), model_.select(fused, heads_ * width_, width_)};
  }

  [[nodiscard]] Value choose(Value x) const {
    const auto [queries, keys] = project(x);
    const StateSlot blocks = compress_keys(
        model_, keys, std::nullopt,
        {.group_tokens = block_tokens_,
         .norm = model_.declare_tensor("self_attn.indexer.k_layernorm.weight", {width_}, norm_form_),
         .epsilon = decoder_.epsilon,
         .rope = rope_});
    return choose_keys(model_, blocks, norm_and_rotate("self_attn.indexer.q_layernorm", queries, width_),
                       std::nullopt, chosen_blocks_);
  }

  ModelBuilder& model_;
  Decoder& decoder_;
  uint32_t width_;
  uint32_t heads_;
  uint32_t block_tokens_;
  uint32_t chosen_blocks_;
  VectorForm norm_form_;
  uint32_t rope_ = 0;
};

// Whether each layer has a DeltaNet. Published configs call the others full, though they have an indexer.
std::vector<bool> recurrent_layers(const Config& config, uint32_t layers) {
  const Json& types = config.values()["layer_types"];
  const uint32_t period = config.size("full_attention_interval", 4);
  std::vector<bool> recurs;
  for (uint32_t layer = 0; layer < layers; ++layer) {
    const bool is_listed =
        types.is_array() && types.array().size() == layers && types.array()[layer].is_string();
    const std::string type = is_listed ? types.array()[layer].string() : "";
    if (!types.is_null() && type != "linear_attention" && type != "indexed_attention" &&
        type != "full_attention") {
      config.refuse_value(
          "layer_types",
          fmt::format(R"(but must say "linear_attention" or "indexed_attention" for each of the {} )"
                      "layers. Correct it.",
                      layers));
    }
    recurs.push_back(is_listed ? type == "linear_attention" : (layer + 1) % period != 0);
  }
  return recurs;
}

void build_layers(const Config& config, ModelBuilder& model, Decoder& decoder, uint32_t usual_indexer_heads,
                  const std::function<Value(Value)>& feed_forward) {
  if (!config.flag("attn_output_gate", true)) config.refuse_unsupported("attn_output_gate");
  const std::string_view gate_key = config.spelling({"output_gate_type", "hidden_act"});
  const bool has_logistic_gates = config.text(gate_key, "silu") == "sigmoid";
  if (!has_logistic_gates && model.activation(gate_key, "silu") != Activation::silu)
    config.refuse_unsupported(gate_key);
  const std::vector<bool> recurs = recurrent_layers(config, decoder.layers);
  const BlockSparseAttention attention(config, model, decoder, usual_indexer_heads);
  const qwen::GatedResidual residual(config, model, decoder);
  qwen::NgramEmbedding ngrams(config, model, decoder, residual);
  // A model has one recurrent kind, so the n-grams' convolution takes a slot of the DeltaNets'.
  const qwen::DeltaNet delta_net(
      config, model, decoder,
      {.has_logistic_gates = has_logistic_gates, .least_floats = ngrams.history_floats()});
  model.store_norm_scales_as(qwen::norm_form(config));

  residual.start(decoder.embed());
  for (uint32_t layer = 0; layer < decoder.layers; ++layer) {
    Value streams = decoder.start_layer(layer);
    if (ngrams.is_in(layer)) streams = model.add(streams, ngrams.apply(streams, delta_net.add_slot()));
    streams = residual.around("attn_hyper_connection", streams,
                              [&](Value x) { return recurs[layer] ? delta_net(x) : attention(x); });
    residual.around("mlp_hyper_connection", streams, feed_forward);
  }
  model.project_to_logits(residual.finish("hyper_connection_mixer", model.next_stage()));
  model.pass_over_all_under("mtp.");
}

}  // namespace

void build_qwen4(const Config& config, ModelBuilder& model) {
  Decoder decoder(config, model, kSizes);
  // transformers would leave them out without a word.
  if (!config.ids("ple_layer_ids").empty()) config.refuse_unsupported("ple_layer_ids");
  build_layers(config, model, decoder, 16, [&](Value x) { return decoder.mlp(x); });
}

void build_qwen4_moe(const Config& config, ModelBuilder& model) {
  Decoder decoder(config, model, kSizes);
  qwen::SparseMlp mlp(config, model, decoder,
                      {.experts = 512, .chosen = 10, .inner_width = 512, .shared_width = 512});
  mlp.experts.routing.normalises = config.flag("norm_topk_prob", true);
  build_layers(config, model, decoder, 4, [&](Value x) { return mlp.apply(x); });
}

}  // namespace snug
