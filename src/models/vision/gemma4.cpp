// Gemma 4's tower, and the embedder that its unified models have in place of one. Their decoder reads the
// features itself, since each layer's own input is made from them.

#include <cmath>

#include "graph/image_geometry.h"
#include "models/vision/tower_builder.h"
#include "models/vision/towers.h"

namespace snug::vision {
namespace {

constexpr uint32_t kUsualImageToken = 258880;
constexpr uint32_t kMostPositions = 1 << 20;

double epsilon_of(const Config& config) { return config.positive("rms_norm_eps", 1e-6); }

void project_to_text(const Config& whole_config, TowerBuilder& builder, ModelBuilder& model,
                     std::string_view layer, Value x) {
  x = model.plain_rms_norm(x, epsilon_of(builder.config()));
  builder.write_features(model.linear(layer, x, builder.text_width(), Bias::none));
  const Config text = whole_config.section("text_config");
  const std::vector<uint32_t> padding = text.ids("pad_token_id");
  builder.tower().looked_up_token = padding.empty() ? 0 : padding[0];
  if (builder.tower().looked_up_token >= model.description().vocabulary_size)
    text.refuse_value("pad_token_id", "which is beyond the vocabulary. Correct it.");
  builder.finish();
}

class Gemma4Blocks {
 public:
  Gemma4Blocks(TowerBuilder& builder, ModelBuilder& model, uint32_t width)
      : builder_(builder), model_(model), config_(builder.config()) {
    attention_.heads = TowerBuilder::size_up_to(config_, "num_attention_heads", 12, 1024);
    attention_.kv_heads = config_.size("num_key_value_heads", 12);
    attention_.head_width = TowerBuilder::size_up_to(config_, "head_dim", 64, StateKind::kMostHeadWidth);
    if (attention_.heads % attention_.kv_heads != 0)
      config_.refuse_value("num_key_value_heads", "which does not divide the heads. Correct it.");
    builder.add_state(width, attention_);
    const std::vector<float> frequencies = builder.axial_frequencies(attention_.head_width, 100);
    const auto rope_for = [&](uint8_t axis) {
      return model.add_rope({.frequencies = frequencies, .axes = std::vector(frequencies.size(), axis)});
    };
    ropes_ = {rope_for(kColumnAxis), rope_for(kRowAxis)};
  }

  void add(const std::string& scope) {
    builder_.add_block(
        scope, [&](Value x) { return project(x); },
        [&](Value x, Value attended) { return finish(x, attended); });
  }

 private:
  std::array<Value, 3> project(Value x) {
    x = norm("input_layernorm", x);
    const Value queries = heads_of("q", x, attention_.heads);
    const Value keys = heads_of("k", x, attention_.kv_heads);
    const Value values = linear("self_attn.v_proj", x, keys.width);
    return {queries, keys, model_.plain_rms_norm(values, epsilon_of(config_), attention_.head_width)};
  }

  // Each half of a head turns by its own axis, as if it were a head.
  Value heads_of(std::string_view letter, Value x, uint32_t heads) {
    const uint32_t width = attention_.head_width;
    x = linear(fmt::format("self_attn.{}_proj", letter), x, heads * width);
    x = model_.rms_norm(fmt::format("self_attn.{}_norm", letter), x, epsilon_of(config_), width);
    std::array<Value, 2> halves;
    for (uint32_t half = 0; half < halves.size(); ++half)
      halves[half] =
          model_.apply_rope(model_.select(x, half * width / 2, width / 2, width), ropes_[half], width / 2);
    return model_.join(halves[0], halves[1], heads);
  }

  Value finish(Value x, Value attended) {
    x = model_.add(x, norm("post_attention_layernorm", linear("self_attn.o_proj", attended, x.width)));
    const Value normed = norm("pre_feedforward_layernorm", x);
    const Value gate = linear("mlp.gate_proj", normed, config_.size("intermediate_size", 3072));
    const Value up = linear("mlp.up_proj", normed, gate.width);
    const Value inner =
        model_.activate_gated(builder_.activation("hidden_activation", "gelu_pytorch_tanh"), gate, up);
    return model_.add(x, norm("post_feedforward_layernorm", linear("mlp.down_proj", inner, x.width)));
  }

  Value norm(std::string_view layer, Value x) { return model_.rms_norm(layer, x, epsilon_of(config_)); }

  Value linear(const std::string& layer, Value x, uint32_t outputs) {
    const auto clamp = [&](const std::string& limits, Value value) {
      if (!config_.flag("use_clipped_linears", false)) return value;
      const Clamp action{model_.declare_tensor(limits + "_min", {}),
                         model_.declare_tensor(limits + "_max", {})};
      return model_.append(action, {value}, value.width);
    };
    x = clamp(layer + ".input", x);
    return clamp(layer + ".output", model_.linear(layer + ".linear", x, outputs, Bias::none));
  }

  TowerBuilder& builder_;
  ModelBuilder& model_;
  const Config& config_;
  TowerBuilder::Attention attention_;
  std::array<uint32_t, 2> ropes_{};
};

}  // namespace

void add_gemma4_tower(const Config& whole_config, ModelBuilder& model) {
  TowerBuilder builder(whole_config, model, kUsualImageToken);
  const Config& config = builder.config();
  const std::string outer =
      builder.spelling({"model.vision_tower.", "vision_tower."}) == "vision_tower." ? "" : "model.";
  const uint32_t width = builder.width("hidden_size", 768);
  const uint32_t side = TowerBuilder::size_up_to(config, "position_embedding_size", 10240, kMostPositions);
  builder.set_patches(config.size("patch_size", 16), config.size("pooling_kernel_size", 3));
  builder.tower().most_side = side * builder.tower().patch_side;
  Gemma4Blocks blocks(builder, model, width);

  builder.start_stage(outer + "vision_tower.patch_embedder.");
  const Value pixels = builder.pixels({.channels_last = true, .factor = 2, .offset = -1});
  const Value patches = model.linear("input_proj", pixels, width, Bias::none);
  builder.write_patches(model.add(patches, builder.positions("position_embedding_table", {2, side, width},
                                                             PatchPositions::Table::by_axis, side)));
  for (uint32_t layer = 0; layer < builder.layer_count("num_hidden_layers", 16); ++layer)
    blocks.add(fmt::format("{}vision_tower.encoder.layers.{}.", outer, layer));

  Value x = model.scale(builder.merge_patches(outer, true), std::sqrt(width));
  if (config.flag("standardize", false)) {
    // (x - bias) * scale
    x = model.affine(model.scale(x, -1), std::nullopt,
                     model.declare_tensor("vision_tower.std_bias", {width}));
    x = model.affine(model.scale(x, -1), model.declare_tensor("vision_tower.std_scale", {width}));
  }
  project_to_text(whole_config, builder, model, "embed_vision.embedding_projection", x);
}

void add_gemma4_unified_tower(const Config& whole_config, ModelBuilder& model) {
  constexpr double kEpsilon = 1e-5;
  TowerBuilder builder(whole_config, model, kUsualImageToken);
  const Config& config = builder.config();
  // transformers saves other names than it holds.
  const std::string embedder = builder.spelling(
      {"model.vision_embedder.", "vision_embedder.", "model.embed_vision.", "embed_vision."});
  const std::string projection =
      builder.spelling({"model.embed_vision.embedding_projection", "embed_vision.embedding_projection",
                        "model.embed_vision.multimodal_embedder.embedding_projection",
                        "embed_vision.multimodal_embedder.embedding_projection"});
  const uint32_t width = builder.width("mm_embed_dim", 3840);
  const uint32_t side = TowerBuilder::size_up_to(config, "mm_posemb_size", 1120, kMostPositions);
  builder.set_patches(TowerBuilder::size_up_to(config, "patch_size", 16, 256) *
                          TowerBuilder::size_up_to(config, "pooling_kernel_size", 3, 16),
                      1);
  builder.tower().most_side = side * builder.tower().patch_side;

  builder.start_stage("", {.has_token_rows = true});
  Value x = model.layer_norm(embedder + "patch_ln1", builder.pixels({.channels_last = true}), kEpsilon);
  x = model.layer_norm(embedder + "patch_ln2", model.linear(embedder + "patch_dense", x, width, Bias::added),
                       kEpsilon);
  x = model.add(x, builder.positions(embedder + "pos_embedding", {side, 2, width},
                                     PatchPositions::Table::axes_in_turns, side));
  project_to_text(whole_config, builder, model, projection,
                  model.layer_norm(embedder + "pos_norm", x, kEpsilon));
}

}  // namespace snug::vision
