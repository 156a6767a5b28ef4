#include "models/vision/tower_builder.h"

#include <cmath>

#include "base/error.h"
#include "base/file.h"
#include "graph/scratch_layout.h"

namespace snug::vision {
namespace {

constexpr uint32_t kChannels = 3;
constexpr uint32_t kMostWidth = 32768;
constexpr uint32_t kMostPatchSide = 256;
constexpr uint32_t kMostMergeSide = 16;

}  // namespace

TowerBuilder::TowerBuilder(const Config& whole_config, ModelBuilder& model, uint32_t usual_image_token)
    : config_(whole_config.section("vision_config")),
      model_(model),
      description_(model.description()),
      first_stage_(description_.stages.size()),
      first_weight_(model.next_weight()),
      text_width_(description_.stages.back().input().width) {
  const std::string_view channels_key = config_.spelling({"num_channels", "in_channels", "in_chans"});
  if (config_.size(channels_key, kChannels) != kChannels) config_.refuse_unsupported(channels_key);
  const std::vector<uint32_t> ids =
      whole_config.ids(whole_config.spelling({"image_token_id", "image_token_index"}));
  tower().image_token = ids.empty() ? usual_image_token : ids[0];
  tower().first_rope = static_cast<uint32_t>(description_.ropes.size());
  model.store_norm_scales_as(VectorForm::plain);
}

uint32_t TowerBuilder::size_up_to(const Config& config, std::string_view key, uint32_t fallback,
                                  uint32_t most) {
  const uint32_t size = config.size(key, fallback);
  if (size > most) config.refuse_value(key, fmt::format("but the limit is {}. Correct it.", most));
  return size;
}

uint32_t TowerBuilder::width(std::string_view key, uint32_t fallback) const {
  const uint32_t width = size_up_to(config_, key, fallback, kMostWidth);
  // A norm of one patch in a merged row is then like that of a head.
  if (width > StateKind::kMostHeadWidth && width != padded_width(width)) config_.refuse_unsupported(key);
  return width;
}

uint32_t TowerBuilder::layer_count(std::string_view key, uint32_t fallback) const {
  return size_up_to(config_, key, fallback, ModelBuilder::kMostLayers);
}

Activation TowerBuilder::activation(std::string_view key, std::string_view fallback) const {
  try {
    return model_.activation_named(config_.text(key, fallback), key);
  } catch (const Error&) {
    config_.refuse_unsupported(key);  // In this section, not the text model's.
  }
}

TowerBuilder::Attention TowerBuilder::plain_attention(uint32_t width, std::string_view heads_key,
                                                      uint32_t heads) const {
  heads = config_.size(heads_key, heads);
  if (width % heads != 0 || width / heads > StateKind::kMostHeadWidth) {
    config_.refuse_value(heads_key,
                         fmt::format("which does not cut the tower's width, {}, into heads of up to {} "
                                     "columns. Correct it.",
                                     width, StateKind::kMostHeadWidth));
  }
  const uint32_t head_width = width / heads;
  return {heads, heads, head_width, 1 / std::sqrt(head_width)};
}

std::vector<float> TowerBuilder::axial_frequencies(uint32_t head_width, double usual_theta) const {
  const Config settings = config_.section("rope_parameters");
  const std::string type = settings.text("rope_type", "axial");
  if (type != "axial" && type != "default") settings.refuse_unsupported("rope_type");
  if (head_width % 4 != 0) {
    refuse("{}: the vision tower's heads have {} columns, which is no multiple of 4. Correct it.",
           config_.path(), head_width);
  }
  const auto theta =
      static_cast<float>(settings.positive("rope_theta", config_.positive("rope_theta", usual_theta)));
  std::vector<float> frequencies;
  for (uint32_t column = 0; column < head_width; column += 4)
    frequencies.push_back(1 / std::pow(theta, static_cast<float>(column) / static_cast<float>(head_width)));
  return frequencies;
}

std::string TowerBuilder::spelling(std::initializer_list<std::string_view> prefixes) const {
  for (const std::string_view prefix : prefixes) {
    if (model_.binder().has_any_under(prefix)) return std::string(prefix);
  }
  return std::string(*prefixes.begin());
}

void TowerBuilder::set_patches(uint32_t patch_side, uint32_t merge_side) {
  if (patch_side > kMostPatchSide || merge_side == 0 || merge_side > kMostMergeSide) {
    refuse(
        "{}: the vision tower's patches have {} pixels a side and its tokens {} patches, but snug takes up "
        "to "
        "{} and 1 to {}. Correct it.",
        config_.path(), patch_side, merge_side, kMostPatchSide, kMostMergeSide);
  }
  tower().patch_side = patch_side;
  tower().merge_side = merge_side;
}

// Every block uses the same slot, which keeps each patch's hidden state and then its queries.
void TowerBuilder::add_state(uint32_t width, const Attention& attention) {
  width_ = width;
  attention_ = attention;
  state_ = model_.add_state({.heads = attention.kv_heads,
                             .head_width = attention.head_width,
                             .of_encoder = true,
                             .patch_floats = width + attention.heads * attention.head_width});
}

void TowerBuilder::start_stage(std::string scope, VisionTower::Stage stage) {
  scope_ = std::move(scope);
  model_.next_stage(scope_);
  description_.stages.back() = Graph();
  tower().stages.push_back(stage);
}

WeightId TowerBuilder::declare(Weight weight, const std::vector<uint64_t>& shape) {
  weight.name = scope_ + weight.name;
  const WeightId id = model_.binder().bind_flattened(weight, shape);
  const Weight& bound = description_.weights[id];
  if (bound.line_gap_bytes > 0 || bound.input_major != weight.input_major) {
    refuse(
        "{}: the tensor '{}' is a view, which snug cannot stream. Save it again after calling .contiguous() "
        "on it.",
        folder_of(config_.path()), weight.name);
  }
  return id;
}

Value TowerBuilder::pixels(const PatchPixels& action) {
  return model_.append(action, {}, kChannels * action.frames * tower().patch_side * tower().patch_side);
}

Value TowerBuilder::convolve(const std::string& layer, uint32_t frames, bool has_frame_axis, Bias bias) {
  const Value x = pixels({.frames = frames});
  std::vector<uint64_t> shape = {width_, kChannels, tower().patch_side, tower().patch_side};
  if (has_frame_axis) shape.insert(shape.begin() + 2, frames);
  Linear action{declare({layer + ".weight", WeightRole::matrix, width_, x.width}, shape)};
  if (bias == Bias::added) action.bias = model_.declare_tensor(layer + ".bias", {width_});
  return model_.append(action, {x}, width_);
}

Value TowerBuilder::positions(const std::string& tensor, const std::vector<uint64_t>& shape,
                              PatchPositions::Table form, uint32_t side) {
  const auto rows = static_cast<uint32_t>(shape.size() == 2 ? shape[0] : shape[0] * shape[1]);
  const auto width = static_cast<uint32_t>(shape.back());
  return model_.append(PatchPositions{declare({tensor, WeightRole::table, rows, width}, shape), form, side},
                       {}, width);
}

void TowerBuilder::write_patches(Value x) { model_.append(WritePatches{state_, 0}, {x}, 0); }

Value TowerBuilder::read_patches() { return model_.append(ReadPatches{state_, 0}, {}, width_); }

void TowerBuilder::add_block(const std::string& scope, const Project& project, const Finish& finish,
                             bool is_windowed) {
  start_stage(scope);
  const auto [queries, keys, values] = project(read_patches());
  model_.write_kv(state_, keys, values);
  model_.append(WritePatches{state_, width_}, {queries}, 0);

  start_stage(scope, {.is_windowed = is_windowed});
  const Value attended =
      model_.attend_to(state_, model_.append(ReadPatches{state_, width_}, {}, queries.width),
                       {attention_.head_width, attention_.scale});
  write_patches(finish(read_patches(), attended));
}

Value TowerBuilder::merge_patches(std::string scope, bool averages) {
  start_stage(std::move(scope), {.has_token_rows = true});
  return model_.append(ReadPatches{state_, 0, averages}, {},
                       averages ? width_ : width_ * tower().patches_per_token());
}

Value TowerBuilder::layer_norm(const std::string& layer, Value x, double epsilon) {
  const WeightId scale = model_.declare_tensor(layer + ".weight", {width_});
  const WeightId bias = model_.declare_tensor(layer + ".bias", {width_});
  return model_.append(Norm{scale, bias, static_cast<float>(epsilon), true}, {x}, x.width);
}

void TowerBuilder::write_features(Value x, uint32_t part) {
  if (x.width != text_width_) {
    refuse("{}: the vision tower gives rows of {} numbers, but the text model takes {}. Correct it.",
           config_.path(), x.width, text_width_);
  }
  model_.append(WriteFeatures{part * text_width_}, {x}, 0);
  tower().feature_width = std::max(tower().feature_width, (part + 1) * text_width_);
}

void TowerBuilder::feed_decoder(uint32_t part) {
  if (part + 1 >= first_stage_) return;
  Graph& stage = description_.stages[part];
  stage.append(ReadFeatures{part * text_width_, part > 0}, {stage.result()}, text_width_);
}

void TowerBuilder::finish() {
  std::vector<Graph>& stages = description_.stages;
  const auto first = stages.begin() + static_cast<ptrdiff_t>(first_stage_);
  description_.encoder_stages.assign(first, stages.end());
  stages.erase(first, stages.end());
  for (WeightId id = first_weight_; id < description_.weights.size(); ++id)
    description_.weights[id].in_encoder = true;
}

}  // namespace snug::vision
