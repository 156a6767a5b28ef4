// SigLIP's tower, as Gemma 3 and Idefics3 (SmolVLM) have it.

#include <cmath>

#include "models/vision/tower_builder.h"
#include "models/vision/towers.h"

namespace snug::vision {
namespace {

constexpr uint32_t kMostImageSide = 16384;

struct SiglipDefaults {
  uint32_t width;
  uint32_t heads;
  uint32_t patch_side;
};

double epsilon_of(const Config& config) { return config.positive("layer_norm_eps", 1e-6); }

// Sets the tower's sides but for merge_side, which is worked out from the patches on a side.
void add_siglip(TowerBuilder& builder, ModelBuilder& model, const std::string& prefix,
                const SiglipDefaults& defaults, const std::function<uint32_t(uint32_t)>& merge_side_for) {
  const Config& config = builder.config();
  const uint32_t width = builder.width("hidden_size", defaults.width);
  const uint32_t image_side = TowerBuilder::size_up_to(config, "image_size", 224, kMostImageSide);
  const uint32_t patch_side = TowerBuilder::size_up_to(config, "patch_size", defaults.patch_side, image_side);
  const uint32_t side = image_side / patch_side;
  builder.set_patches(patch_side, merge_side_for(side));
  if (side % builder.tower().merge_side != 0)
    config.refuse_value("image_size", "whose patches do not make whole tokens. Correct it.");
  builder.tower().fixed_side = image_side;
  builder.add_state(width, builder.plain_attention(width, "num_attention_heads", defaults.heads));

  builder.start_stage(prefix + "embeddings.");
  const Value patches = builder.convolve("patch_embedding", 1, false, Bias::added);
  builder.write_patches(
      model.add(patches, builder.positions("position_embedding.weight", {uint64_t{side} * side, width},
                                           PatchPositions::Table::square, side)));

  const auto linear = [&](std::string_view layer, Value x, uint32_t outputs) {
    return model.linear(layer, x, outputs, Bias::added);
  };
  const auto project = [&](Value x) -> std::array<Value, 3> {
    x = model.layer_norm("layer_norm1", x, epsilon_of(config));
    return {linear("self_attn.q_proj", x, width), linear("self_attn.k_proj", x, width),
            linear("self_attn.v_proj", x, width)};
  };
  const auto finish = [&](Value x, Value attended) {
    x = model.add(x, linear("self_attn.out_proj", attended, width));
    Value inner = linear("mlp.fc1", model.layer_norm("layer_norm2", x, epsilon_of(config)),
                         config.size("intermediate_size", 3072));
    inner = model.activate(builder.activation("hidden_act", "gelu_pytorch_tanh"), inner);
    return model.add(x, linear("mlp.fc2", inner, width));
  };
  for (uint32_t layer = 0; layer < builder.layer_count("num_hidden_layers", 12); ++layer)
    builder.add_block(fmt::format("{}encoder.layers.{}.", prefix, layer), project, finish);

  builder.start_stage(prefix);
  builder.write_patches(model.layer_norm("post_layernorm", builder.read_patches(), epsilon_of(config)));
}

}  // namespace

void add_gemma3_tower(const Config& whole_config, ModelBuilder& model) {
  for (StateKind& kind : model.description().states) kind.sees_image_ahead = true;
  TowerBuilder builder(whole_config, model, 262144);
  const uint32_t tokens = whole_config.size("mm_tokens_per_image", 256);
  const std::string prefix =
      builder.spelling({"vision_tower.vision_model.", "model.vision_tower.vision_model.", "vision_tower.",
                        "model.vision_tower."});
  add_siglip(builder, model, prefix, {.width = 768, .heads = 12, .patch_side = 16},
             [&](uint32_t side) { return side / static_cast<uint32_t>(std::sqrt(tokens)); });
  const VisionTower& tower = builder.tower();
  if (tower.tokens_for(tower.fixed_side, tower.fixed_side) != tokens)
    whole_config.refuse_value("mm_tokens_per_image", "which the patches cannot be pooled into. Correct it.");

  Value x = builder.merge_patches(
      builder.spelling({"multi_modal_projector.", "model.multi_modal_projector."}), true);
  model.store_norm_scales_as(VectorForm::plus_one);
  x = model.rms_norm("mm_soft_emb_norm", x, epsilon_of(builder.config()));
  const uint32_t outputs = builder.text_width();
  const WeightId matrix = builder.declare(
      {"mm_input_projection_weight", WeightRole::matrix, outputs, x.width, true}, {x.width, outputs});
  builder.write_features(model.append(Linear{matrix}, {x}, outputs));
  builder.feed_decoder();
  builder.finish();
}

void add_idefics3_tower(const Config& whole_config, ModelBuilder& model) {
  TowerBuilder builder(whole_config, model, 128257);
  add_siglip(builder, model, builder.spelling({"model.vision_model.", "vision_model."}),
             {.width = 1152, .heads = 16, .patch_side = 32},
             [&](uint32_t /*side*/) { return whole_config.size("scale_factor", 2); });
  const Value merged = builder.merge_patches(builder.spelling({"model.connector.", "connector."}), false);
  builder.write_features(model.linear("modality_projection.proj", merged, builder.text_width(), Bias::none));
  builder.feed_decoder();
  builder.finish();
}

}  // namespace snug::vision
