// The text models of Gemma 4: dense or with experts, with or without an embedding for each layer.

#include <array>
#include <charconv>
#include <cmath>
#include <map>

#include "base/error.h"
#include "models/decoder.h"
#include "models/experts.h"
#include "models/gemma/family.h"

namespace snug {
namespace {

// What the two types of config mean by leaving a key out.
struct Defaults {
  uint32_t positions;
  uint32_t window;
  uint32_t layer_input_width;
  bool is_unified = false;
};

struct AttentionShape {
  bool slides;
  uint32_t head_width;
  uint32_t kv_heads;
};

class Gemma4 {
 public:
  Gemma4(const Config& config, ModelBuilder& model, const Defaults& defaults)
      : config_(config),
        model_(model),
        decoder_(config, model,
                 {.vocabulary_size = kUsualVocabulary,
                  .width = 2304,
                  .mlp_width = 9216,
                  .layers = 30,
                  .heads = 8,
                  .kv_heads = 4,
                  .head_width = 256,
                  .positions = defaults.positions,
                  .ties_embeddings = true,
                  .activation_key = "hidden_activation",
                  .activation = "gelu_pytorch_tanh"}),
        window_(config.size("sliding_window", defaults.window)),
        layer_input_width_(is_set_to_null(config, kLayerInputKey)
                               ? 0
                               : count_of(config, kLayerInputKey, defaults.layer_input_width)),
        sharing_layers_(count_of(config, kSharingKey, 0)),
        values_are_keys_(config.flag("attention_k_eq_v", false)),
        sees_images_ahead_(model.description().vision && !is_set_to_null(config, kBothWaysKey) &&
                           config.text(kBothWaysKey, defaults.is_unified ? "vision" : "") == "vision"),
        is_unified_(defaults.is_unified) {}

  void build() {
    const std::vector<AttentionShape> shapes = read_attention_shapes();
    for (const AttentionShape& shape : shapes) add_rope(shape);
    model_.set_context_limit(decoder_.positions);
    model_.expect_activations_beyond_f16();

    Value embedded = model_.scale(decoder_.embed(), std::sqrt(decoder_.width));
    if (model_.description().vision)
      embedded = model_.append(ReadFeatures{0, false}, {embedded}, embedded.width);
    if (layer_input_width_ > 0) model_.join(embedded, embed_for_layers(embedded), 1);
    for (uint32_t layer = 0; layer < decoder_.layers; ++layer) add_layer(layer, shapes[layer]);
    model_.cap(decoder_.head(), limit_or_none(config_, "final_logit_softcapping", 0));
  }

 private:
  static constexpr uint32_t kUsualVocabulary = 262144;
  static constexpr std::string_view kLayerInputKey = "hidden_size_per_layer_input";
  static constexpr std::string_view kSharingKey = "num_kv_shared_layers";
  static constexpr std::string_view kBothWaysKey = "use_bidirectional_attention";

  [[nodiscard]] AttentionShape read_shape(const Config& settings, std::string_view width_key,
                                          std::string_view heads_key, AttentionShape shape) const {
    shape.head_width = settings.size(width_key, shape.head_width);
    shape.kv_heads = settings.size(heads_key, shape.kv_heads);
    if (shape.head_width > ModelBuilder::kMostHeadWidth ||
        uint64_t{shape.head_width} * decoder_.heads > Config::kMostSize)
      settings.refuse_value(width_key, "which makes the heads wider than the limit. Correct it.");
    if (decoder_.heads % shape.kv_heads != 0) {
      settings.refuse_value(heads_key,
                            fmt::format("which does not divide the {} heads. Correct it.", decoder_.heads));
    }
    return shape;
  }

  void apply_per_layer_config(std::vector<AttentionShape>& shapes) const {
    const Config by_layer = config_.section("per_layer_config");
    if (!by_layer.values().is_object()) return;
    for (const auto& [number, values] : by_layer.values().object()) {
      uint32_t layer = 0;
      const char* const end = number.data() + number.size();
      const std::from_chars_result parsed = std::from_chars(number.data(), end, layer);
      if (parsed.ec != std::errc() || parsed.ptr != end || layer >= shapes.size() || !values.is_object())
        by_layer.refuse_unsupported(number);
      const Config settings = by_layer.section(number);
      for (const auto& [key, value] : values.object()) {
        if (key != "head_dim" && key != "num_key_value_heads") settings.refuse_unsupported(key);
      }
      shapes[layer] = read_shape(settings, "head_dim", "num_key_value_heads", shapes[layer]);
    }
  }

  // The published configs have keys for the layers that attend in full; transformers saves those by layer.
  [[nodiscard]] std::vector<AttentionShape> read_attention_shapes() const {
    std::vector<AttentionShape> shapes;
    for (const bool slides :
         decoder_.layers_of_type("sliding_attention", [](uint32_t layer) { return (layer + 1) % 6 != 0; }))
      shapes.push_back({slides, decoder_.head_width, decoder_.kv_heads});
    shapes.back().slides = false;  // Whatever the config says, as in transformers.
    if (config_.values().find("per_layer_config") != nullptr) {
      apply_per_layer_config(shapes);
      return shapes;
    }
    const AttentionShape full = read_shape(
        config_, "global_head_dim", values_are_keys_ ? "num_global_key_value_heads" : "num_key_value_heads",
        {false, 512, decoder_.kv_heads});
    for (AttentionShape& shape : shapes) {
      if (!shape.slides) shape = full;
    }
    return shapes;
  }

  void add_rope(const AttentionShape& shape) {
    if (ropes_.contains({shape.slides, shape.head_width})) return;
    constexpr RopeDefaults kSliding = {.layer_type = "sliding_attention"};
    constexpr RopeDefaults kFull = {
        .theta = 1e6,
        .layer_type = "full_attention",
        .scaling = R"({"rope_type": "proportional", "partial_rotary_factor": 0.25})"};
    RopeSettings settings =
        read_rope(config_, shape.head_width, decoder_.positions, shape.slides ? kSliding : kFull);
    if (2 * settings.rope.frequencies.size() != shape.head_width || !settings.rope.long_frequencies.empty())
      config_.refuse_unsupported("rope_parameters");
    ropes_[{shape.slides, shape.head_width}] = model_.add_rope(std::move(settings.rope));
  }

  // Each layer's own input, side by side.
  Value embed_for_layers(Value embedded) {
    if (uint64_t{decoder_.layers} * layer_input_width_ > Config::kMostSize)
      config_.refuse_value(kLayerInputKey, "which is beyond the limit. Correct it.");
    const uint32_t columns = decoder_.layers * layer_input_width_;
    const uint32_t rows = config_.size("vocab_size_per_layer_input", kUsualVocabulary);
    if (rows < config_.size("vocab_size", kUsualVocabulary))
      config_.refuse_value("vocab_size_per_layer_input", "which is less than 'vocab_size'. Correct it.");
    const WeightId table = model_.declare_table("embed_tokens_per_layer", rows, columns);
    const Value own = model_.scale(model_.look_up(table, Lookup::Key::token), std::sqrt(layer_input_width_));
    Value projected = model_.linear("per_layer_model_projection", embedded, columns, Bias::none);
    projected = model_.scale(projected, 1 / std::sqrt(decoder_.width));
    projected = model_.rms_norm("per_layer_projection_norm", projected, decoder_.epsilon, layer_input_width_);
    return model_.scale(model_.add(projected, own), std::sqrt(0.5));
  }

  // The stream between stages holds the hidden state, and then the inputs of the layers still to come.
  void add_layer(uint32_t layer, const AttentionShape& shape) {
    const Value stream = decoder_.start_layer(layer);
    const bool shares_kv = layer + sharing_layers_ >= decoder_.layers;
    Value x = layer_input_width_ > 0 ? model_.select(stream, 0, decoder_.width) : stream;
    const Value attended = attention(layer, shape, shares_kv, decoder_.norm("input_layernorm", x));
    x = model_.add(x, decoder_.norm("post_attention_layernorm", attended));
    x = model_.add(x, decoder_.norm("post_feedforward_layernorm", feed_forward(x, shares_kv)));
    if (layer_input_width_ > 0)
      x = model_.add(x, gate_layer_input(x, model_.select(stream, decoder_.width, layer_input_width_)));
    x = model_.affine(x, model_.declare_tensor("layer_scalar", {1}));
    const uint32_t used = decoder_.width + layer_input_width_;
    if (stream.width > used) model_.join(x, model_.select(stream, used, stream.width - used), 1);
  }

  Value attention(uint32_t layer, const AttentionShape& shape, bool shares_kv, Value x) {
    const Value projected = project("self_attn.q_proj", x, decoder_.heads * shape.head_width);
    const Value queries = norm_and_rotate("self_attn.q_norm", projected, shape);
    std::optional<Cache>& cache = latest_caches_[shape.slides ? 1 : 0];
    if (!shares_kv) {
      cache = {remember(shape, x), shape.head_width};
    } else if (!cache || cache->head_width != shape.head_width) {
      config_.refuse_value(kSharingKey, fmt::format("but no earlier layer has keys and values of the kind "
                                                    "that layer {} needs. Correct it.",
                                                    layer));
    } else {
      // The published checkpoints have these all the same.
      for (const std::string_view part : {"k_proj", "v_proj", "k_norm"})
        model_.pass_over_all_under(fmt::format("layers.{}.self_attn.{}.", layer, part));
    }
    return project("self_attn.o_proj", model_.attend_to(cache->slot, queries, {shape.head_width, 1}),
                   decoder_.width);
  }

  StateSlot remember(const AttentionShape& shape, Value x) {
    const Value keys = project("self_attn.k_proj", x, shape.kv_heads * shape.head_width);
    const Value values =
        values_are_keys_ && !shape.slides ? keys : project("self_attn.v_proj", x, keys.width);
    const StateSlot slot =
        model_.add_state({.heads = shape.kv_heads,
                          .head_width = shape.head_width,
                          .window = shape.slides && window_ < decoder_.positions ? window_ : 0,
                          .sees_image_ahead = sees_images_ahead_ && (shape.slides || is_unified_),
                          .sees_image_behind = sees_images_ahead_ && is_unified_});
    const Value normed_values = model_.plain_rms_norm(values, decoder_.epsilon, shape.head_width);
    model_.write_kv(slot, norm_and_rotate("self_attn.k_norm", keys, shape), normed_values);
    return slot;
  }

  Value project(std::string_view layer, Value x, uint32_t outputs) {
    return model_.linear(layer, x, outputs, decoder_.bias_if("attention_bias"));
  }

  Value norm_and_rotate(std::string_view norm, Value x, const AttentionShape& shape) {
    return model_.apply_rope(model_.rms_norm(norm, x, decoder_.epsilon, shape.head_width),
                             ropes_.at({shape.slides, shape.head_width}), shape.head_width);
  }

  Value feed_forward(Value x, bool shares_kv) {
    const bool is_doubled = shares_kv && config_.flag("use_double_wide_mlp", false);
    const Value dense = decoder_.mlp_under("mlp", decoder_.norm("pre_feedforward_layernorm", x),
                                           decoder_.mlp_width * (is_doubled ? 2 : 1));
    if (!config_.flag("enable_moe_block", false)) return dense;
    const Value normed = decoder_.norm("post_feedforward_layernorm_1", dense);
    return model_.add(normed, decoder_.norm("post_feedforward_layernorm_2", mixture(x)));
  }

  Value mixture(Value x) {
    ExpertShape experts = read_experts(config_, "num_experts", config_.size("num_experts"), 1);
    experts.routing.chosen = config_.size("top_k_experts");
    if (experts.routing.chosen > experts.count)
      config_.refuse_value("top_k_experts",
                           fmt::format("but there are {} experts. Correct it.", experts.count));
    experts.routing.scales = model_.declare_tensor("router.per_expert_scale", {experts.count});
    experts.inner_width =
        config_.size(config_.spelling({"moe_intermediate_size", "expert_intermediate_size"}));
    experts.activation = decoder_.activation;
    const Norm norm{model_.declare_tensor("router.scale", {x.width}), std::nullopt,
                    static_cast<float>(decoder_.epsilon), false};
    const Value routed = model_.scale(model_.append(norm, {x}, x.width), 1 / std::sqrt(x.width));
    const Value scores = model_.linear("router.proj", routed, experts.count, Bias::none);
    return add_experts(model_, "", experts, decoder_.norm("pre_feedforward_layernorm_2", x), scores);
  }

  Value gate_layer_input(Value x, Value input) {
    const Value gate = model_.linear("per_layer_input_gate", x, input.width, Bias::none);
    const Value gated = model_.activate_gated(decoder_.activation, gate, input);
    return decoder_.norm("post_per_layer_input_norm",
                         model_.linear("per_layer_projection", gated, x.width, Bias::none));
  }

  struct Cache {
    StateSlot slot;
    uint32_t head_width;
  };

  const Config& config_;
  ModelBuilder& model_;
  Decoder decoder_;
  uint32_t window_;
  uint32_t layer_input_width_;
  uint32_t sharing_layers_;  // The last so many use an earlier layer's keys and values.
  bool values_are_keys_;     // In the layers that attend in full, before the norms.
  // In the layers that slide. In transformers' unified model it is in all, and beyond the window too.
  bool sees_images_ahead_;
  bool is_unified_;
  std::map<std::pair<bool, uint32_t>, uint32_t> ropes_;  // By whether a layer slides, and its heads' width.
  std::array<std::optional<Cache>, 2> latest_caches_;    // Of full attention, and of sliding.
};

}  // namespace

void build_gemma4(const Config& config, ModelBuilder& model) {
  Gemma4(config, model, {.positions = 131072, .window = 512, .layer_input_width = 256}).build();
}

void build_gemma4_unified(const Config& config, ModelBuilder& model) {
  Gemma4(config, model, {.positions = 262144, .window = 1024, .layer_input_width = 0, .is_unified = true})
      .build();
}

}  // namespace snug
