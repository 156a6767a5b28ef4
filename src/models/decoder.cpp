#include "models/decoder.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "graph/pooling.h"
#include "models/encoders/attention.h"

namespace snug {
namespace {

uint32_t read_kv_heads(const Config& config, uint32_t heads, uint32_t fallback) {
  constexpr std::string_view kKey = "num_key_value_heads";
  const uint32_t count = config.size(kKey, fallback == 0 || is_set_to_null(config, kKey) ? heads : fallback);
  if (heads % count != 0)
    config.refuse_value(kKey, fmt::format("which does not divide the {} heads. Correct it.", heads));
  return count;
}

}  // namespace

bool is_set_to_null(const Config& config, std::string_view key) {
  return config.values().find(key) != nullptr && !config.has(key);
}

uint32_t size_or_none(const Config& config, std::string_view key, uint32_t fallback) {
  return is_set_to_null(config, key) ? 0 : config.size(key, fallback);
}

double limit_or_none(const Config& config, std::string_view key, double fallback) {
  return config.has(key) ? config.positive(key) : is_set_to_null(config, key) ? 0 : fallback;
}

uint32_t count_of(const Config& config, std::string_view key, uint32_t fallback) {
  return config.number(key, fallback) == 0 ? 0 : config.size(key, fallback);
}

Decoder::Decoder(const Config& config, ModelBuilder& model, const DecoderDefaults& defaults)
    : width(config.size("hidden_size", defaults.width)),
      mlp_width(config.size("intermediate_size", defaults.mlp_width)),
      layers(model.layer_count("num_hidden_layers", defaults.layers)),
      heads(config.size("num_attention_heads", defaults.heads)),
      head_width(config.has("head_dim") || defaults.head_width > 0
                     ? model.explicit_head_width("head_dim", defaults.head_width, heads)
                     : model.head_width(width, "num_attention_heads", heads)),
      kv_heads(read_kv_heads(config, heads, defaults.kv_heads)),
      positions(config.size("max_position_embeddings", defaults.positions)),
      epsilon(config.positive("rms_norm_eps", defaults.epsilon)),
      activation(model.activation(defaults.activation_key, defaults.activation)),
      config_(config),
      model_(model),
      defaults_(defaults) {}

Bias Decoder::bias_if(std::string_view key, bool fallback) const {
  return config_.flag(key, fallback) ? Bias::added : Bias::none;
}

std::vector<bool> Decoder::layers_of_type(std::string_view type,
                                          const std::function<bool(uint32_t)>& rule) const {
  const Json& types = config_.values()["layer_types"];
  const auto is_known = [&](const Json& name) {
    return name.is_string() && (name.string() == type || name.string() == "full_attention");
  };
  if (!types.is_null() && (!types.is_array() || types.array().size() != layers ||
                           !std::ranges::all_of(types.array(), is_known))) {
    config_.refuse_value(
        "layer_types",
        fmt::format(R"(but must say "{}" or "full_attention" for each of the {} layers. Correct it.)", type,
                    layers));
  }
  std::vector<bool> answers(layers);
  for (uint32_t layer = 0; layer < layers; ++layer)
    answers[layer] = types.is_null() ? rule(layer) : types.array()[layer].string() == type;
  return answers;
}

std::vector<uint32_t> Decoder::windows_if_used() const {
  std::vector<uint32_t> windows(layers);
  if (!config_.flag("use_sliding_window", false)) return windows;
  const uint32_t first = count_of(config_, "max_window_layers", 28);
  const std::vector<bool> slides =
      layers_of_type("sliding_attention", [&](uint32_t layer) { return layer >= first; });
  for (uint32_t layer = 0; layer < layers; ++layer)
    windows[layer] = slides[layer] ? size_or_none(config_, "sliding_window", 4096) : 0;
  return windows;
}

uint32_t Decoder::add_rope(const RopeDefaults& defaults) {
  RopeSettings settings = read_rope(config_, head_width, positions, defaults);
  const bool may_be_partial = defaults.knows_only_longrope || defaults.share < 1;
  if (!may_be_partial && 2 * settings.rope.frequencies.size() != head_width)
    config_.refuse_unsupported("partial_rotary_factor");
  settings.rope.pairs_neighbours = config_.flag("rope_pairs_neighbours", false);
  return add_rope(std::move(settings));
}

uint32_t Decoder::add_rope(RopeSettings settings) {
  model_.set_context_limit(settings.context_limit);
  model_.set_short_tokens(settings.short_tokens);
  return model_.add_rope(std::move(settings.rope));
}

Value Decoder::embed() {
  model_.declare_vocabulary({"embed_tokens"}, {"lm_head"},
                            config_.size("vocab_size", defaults_.vocabulary_size), width,
                            model_.ties_embeddings(defaults_.ties_embeddings));
  return model_.embed_tokens();
}

Value Decoder::start_layer(uint32_t layer) { return model_.next_stage(fmt::format("layers.{}.", layer)); }

Value Decoder::attention(Value x, const AttentionOptions& options) {
  const Value queries = model_.linear("self_attn.q_proj", x, heads * head_width, options.bias);
  const Value keys = model_.linear("self_attn.k_proj", x, kv_heads * head_width, options.bias);
  const Value values = model_.linear("self_attn.v_proj", x, kv_heads * head_width, options.bias);
  return model_.linear("self_attn.o_proj", attend(queries, keys, values, options), width,
                       options.output_bias);
}

Value Decoder::attend(Value queries, Value keys, Value values, const AttentionOptions& options) {
  if (options.norms_heads) {
    queries = model_.rms_norm("self_attn.q_norm", queries, epsilon, head_width);
    keys = model_.rms_norm("self_attn.k_norm", keys, epsilon, head_width);
  }
  queries = model_.apply_rope(queries, options.rope, head_width);
  keys = model_.apply_rope(keys, options.rope, head_width);
  AttentionStyle style{.head_width = head_width,
                       .scale = options.scale.value_or(1 / std::sqrt(head_width)),
                       .window = options.window,
                       .cap = options.cap};
  if (options.has_sinks) style.sinks = model_.declare_tensor("self_attn.sinks", {heads});
  const Pooling* const pooling = model_.description().pooling.get();
  if (pooling == nullptr || !pooling->looks_both_ways) return model_.attend(queries, keys, values, style);
  // The config's window is how far a token sees each way or, for EmbeddingGemma, both together.
  if (style.window > 0)
    style.window = style.window / (config_.flag("use_bidirectional_attention", false) ? 2 : 1) + 1;
  return attend_both_ways(model_, queries, keys, values, style);
}

Value Decoder::mlp_under(std::string_view scope, Value x, uint32_t inner_width, Bias bias) {
  const Value gate = model_.linear(fmt::format("{}.gate_proj", scope), x, inner_width, bias);
  const Value up = model_.linear(fmt::format("{}.up_proj", scope), x, inner_width, bias);
  const Value inner = model_.append(Activate{activation, activation_limit}, {gate, up}, inner_width);
  return model_.linear(fmt::format("{}.down_proj", scope), inner, width, bias);
}

Value Decoder::head() { return model_.project_to_logits(norm("norm", model_.next_stage())); }

void Decoder::build(const Sublayer& mixer, const Sublayer& feed_forward) {
  embed();
  for (uint32_t layer = 0; layer < layers; ++layer) {
    Value x = start_layer(layer);
    x = model_.add(x, mixer(layer, norm("input_layernorm", x)));
    model_.add(x, feed_forward(layer, norm("post_attention_layernorm", x)));
  }
  head();
}

void Decoder::build(const Sublayer& mixer) {
  build(mixer, [&](uint32_t /*layer*/, Value x) { return mlp(x); });
}

}  // namespace snug
