// The towers of Qwen2-VL, Qwen2.5-VL, Qwen3-VL and Qwen3.5, and the positions that their decoders give
// images.

#include <algorithm>
#include <cmath>

#include "graph/image_geometry.h"
#include "models/vision/tower_builder.h"
#include "models/vision/towers.h"

namespace snug::vision {
namespace {

constexpr double kEpsilon = 1e-6;
constexpr uint32_t kQwen2ImageToken = 151655;

std::vector<uint32_t> list_or(const Config& config, std::string_view key, std::vector<uint32_t> fallback) {
  return config.has(key) ? config.ids(key) : std::move(fallback);
}

// M-RoPE: the decoder's pairs of columns are shared among the three axes, in sections or in turns.
void share_out_axes(const Config& whole_config, ModelBuilder& model, std::vector<uint32_t> usual_sections,
                    bool interleaves) {
  constexpr std::string_view kKey = "mrope_section";
  const Config text = whole_config.has("text_config") ? whole_config.section("text_config") : whole_config;
  const Config settings = text.section(text.spelling({"rope_scaling", "rope_parameters"}));
  const std::vector<uint32_t> sections = list_or(settings, kKey, std::move(usual_sections));
  Rope& rope = model.description().ropes[0];
  const size_t pairs = rope.frequencies.size();
  if (!rope.long_frequencies.empty()) text.refuse_unsupported("rope_scaling");
  if (sections.size() != 3 || (!interleaves && uint64_t{sections[0]} + sections[1] + sections[2] != pairs)) {
    settings.refuse_value(
        kKey,
        fmt::format("but must share a head's {} pairs of columns among three axes. Correct it.", pairs));
  }
  for (uint32_t pair = 0; pair < pairs; ++pair) {
    if (interleaves) {
      rope.axes.push_back(pair / 3 < sections[pair % 3] ? pair % 3 : 0);
    } else {
      rope.axes.push_back(pair < sections[0] ? 0 : pair < sections[0] + sections[1] ? kRowAxis : kColumnAxis);
    }
  }
  model.description().vision->has_grid_positions = true;
}

class QwenTower {
 public:
  using Norm = std::function<Value(const std::string& layer, Value x)>;

  QwenTower(const Config& whole_config, ModelBuilder& model, uint32_t usual_image_token,
            std::string_view width_key, uint32_t usual_width, uint32_t usual_patch_side)
      : builder(whole_config, model, usual_image_token),
        config(builder.config()),
        width(builder.width(width_key, usual_width)),
        prefix(builder.spelling({"model.visual.", "visual.", "model.language_model.visual."})),
        model_(model),
        attention_(
            builder.plain_attention(width, config.spelling({"num_heads", "num_attention_heads"}), 16)) {
    builder.set_patches(config.size("patch_size", usual_patch_side), config.size("spatial_merge_size", 2));
    builder.add_state(width, attention_);
    Rope rope;
    for (const uint8_t axis : {kRowAxis, kColumnAxis}) {
      for (const float frequency : builder.axial_frequencies(attention_.head_width, 10000)) {
        rope.frequencies.push_back(frequency);
        rope.axes.push_back(axis);
      }
    }
    rope_ = model.add_rope(std::move(rope));
  }

  [[nodiscard]] uint32_t depth(uint32_t fallback) const {
    return builder.layer_count(config.spelling({"depth", "num_hidden_layers"}), fallback);
  }
  Value linear(std::string_view layer, Value x, uint32_t outputs) {
    return model_.linear(layer, x, outputs, Bias::added);
  }
  [[nodiscard]] Norm layer_norm() {
    return [this](const std::string& layer, Value x) { return builder.layer_norm(layer, x, kEpsilon); };
  }

  // A still image is so many equal frames of a video.
  Value embed_patches(Bias bias) {
    builder.start_stage(prefix);
    return builder.convolve("patch_embed.proj",
                            TowerBuilder::size_up_to(config, "temporal_patch_size", 2, 16), true, bias);
  }

  void add_block(uint32_t layer, const Norm& norm, const std::function<Value(Value)>& mlp,
                 bool is_windowed = false) {
    const auto project = [&](Value x) -> std::array<Value, 3> {
      const auto [queries, keys, values] =
          model_.split_in_three(linear("attn.qkv", norm("norm1", x), 3 * width), width);
      return {model_.apply_rope(queries, rope_, attention_.head_width),
              model_.apply_rope(keys, rope_, attention_.head_width), values};
    };
    const auto finish = [&](Value x, Value attended) {
      x = model_.add(x, linear("attn.proj", attended, width));
      return model_.add(x, mlp(norm("norm2", x)));
    };
    builder.add_block(fmt::format("{}blocks.{}.", prefix, layer), project, finish, is_windowed);
  }

  Value mlp(std::string_view first, std::string_view second, Value x, uint32_t inner_width,
            Activation activation, uint32_t outputs) {
    return linear(second, model_.activate(activation, linear(first, x, inner_width)), outputs);
  }

  // Qwen2-VL's and Qwen2.5-VL's last stage.
  void finish_with_merger(const Norm& norm) {
    const Value x = norm("ln_q", builder.merge_patches(prefix + "merger.", false));
    builder.write_features(mlp("mlp.0", "mlp.2", x, x.width, Activation::gelu, builder.text_width()));
    builder.feed_decoder();
    builder.finish();
  }

  TowerBuilder builder;
  const Config& config;
  const uint32_t width;
  const std::string prefix;

 private:
  ModelBuilder& model_;
  TowerBuilder::Attention attention_;
  uint32_t rope_ = 0;
};

// DeepStack: the blocks that are listed also feed the decoder's first layers, each through a merger of its
// own.
void add_qwen3_tower(const Config& whole_config, ModelBuilder& model, uint32_t usual_image_token,
                     const std::vector<uint32_t>& deepstack) {
  QwenTower qwen(whole_config, model, usual_image_token, "hidden_size", 1152, 16);
  TowerBuilder& builder = qwen.builder;
  const uint32_t count = qwen.config.size("num_position_embeddings", 2304);
  const Value patches = qwen.embed_patches(Bias::added);
  builder.write_patches(model.add(
      patches, builder.positions("pos_embed.weight", {count, qwen.width}, PatchPositions::Table::stretched,
                                 static_cast<uint32_t>(std::sqrt(count)))));

  const auto mlp = [&](Value x) {
    return qwen.mlp("mlp.linear_fc1", "mlp.linear_fc2", x, qwen.config.size("intermediate_size", 4304),
                    builder.activation("hidden_act", "gelu_pytorch_tanh"), qwen.width);
  };
  const auto add_merger = [&](const std::string& name, uint32_t part) {
    Value x = builder.merge_patches(qwen.prefix + name, false);
    x = part > 0 ? model.layer_norm("norm", x, kEpsilon) : builder.layer_norm("norm", x, kEpsilon);
    builder.write_features(
        qwen.mlp("linear_fc1", "linear_fc2", x, x.width, Activation::gelu, builder.text_width()), part);
    builder.feed_decoder(part);
  };
  uint32_t parts = 0;
  for (uint32_t layer = 0; layer < qwen.depth(27); ++layer) {
    qwen.add_block(layer, qwen.layer_norm(), mlp);
    if (const auto listed = std::ranges::find(deepstack, layer); listed != deepstack.end())
      add_merger(fmt::format("deepstack_merger_list.{}.", listed - deepstack.begin()), ++parts);
  }
  add_merger("merger.", 0);
  builder.finish();
}

}  // namespace

void add_qwen2_vl_tower(const Config& whole_config, ModelBuilder& model) {
  share_out_axes(whole_config, model, {16, 24, 24}, false);
  QwenTower qwen(whole_config, model, kQwen2ImageToken, "embed_dim", 1280, 14);
  qwen.builder.write_patches(qwen.embed_patches(Bias::none));
  const auto inner_width = static_cast<uint32_t>(
      std::clamp<double>(qwen.width * qwen.config.positive("mlp_ratio", 4), 1, Config::kMostSize));
  const auto mlp = [&](Value x) {
    return qwen.mlp("mlp.fc1", "mlp.fc2", x, inner_width, qwen.builder.activation("hidden_act", "quick_gelu"),
                    qwen.width);
  };
  for (uint32_t layer = 0; layer < qwen.depth(32); ++layer) qwen.add_block(layer, qwen.layer_norm(), mlp);
  qwen.finish_with_merger(qwen.layer_norm());
}

void add_qwen2_5_vl_tower(const Config& whole_config, ModelBuilder& model) {
  share_out_axes(whole_config, model, {16, 24, 24}, false);
  QwenTower qwen(whole_config, model, kQwen2ImageToken, "hidden_size", 3584, 14);
  VisionTower& tower = qwen.builder.tower();
  tower.window_side = qwen.config.size("window_size", 112) / tower.token_side();
  if (tower.window_side == 0)
    qwen.config.refuse_value("window_size", "which is less than a token. Correct it.");
  qwen.builder.write_patches(qwen.embed_patches(Bias::none));
  const auto norm = [&](const std::string& layer, Value x) {
    return model.rms_norm(layer, x, kEpsilon, qwen.width);
  };
  const auto mlp = [&](Value x) {
    const Value gate = qwen.linear("mlp.gate_proj", x, qwen.config.size("intermediate_size", 3420));
    const Value up = qwen.linear("mlp.up_proj", x, gate.width);
    return qwen.linear("mlp.down_proj",
                       model.activate_gated(qwen.builder.activation("hidden_act", "silu"), gate, up),
                       qwen.width);
  };
  const std::vector<uint32_t> full = list_or(qwen.config, "fullatt_block_indexes", {7, 15, 23, 31});
  for (uint32_t layer = 0; layer < qwen.depth(32); ++layer)
    qwen.add_block(layer, norm, mlp, std::ranges::count(full, layer) == 0);
  qwen.finish_with_merger(norm);
}

void add_qwen3_vl_tower(const Config& whole_config, ModelBuilder& model) {
  share_out_axes(whole_config, model, {24, 20, 20}, true);
  add_qwen3_tower(whole_config, model, kQwen2ImageToken,
                  list_or(whole_config.section("vision_config"), "deepstack_visual_indexes", {8, 16, 24}));
}

void add_qwen3_5_tower(const Config& whole_config, ModelBuilder& model) {
  share_out_axes(whole_config, model, {11, 11, 10}, true);
  add_qwen3_tower(whole_config, model, 248056, {});
}

}  // namespace snug::vision
