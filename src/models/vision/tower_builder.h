#pragma once

#include <fmt/core.h>

#include <array>
#include <functional>
#include <string>

#include "models/builder.h"

namespace snug::vision {

// What the towers are written with. The stages that it starts are filled through the ModelBuilder.
class TowerBuilder {
 public:
  struct Attention {
    uint32_t heads = 0;
    uint32_t kv_heads = 0;
    uint32_t head_width = 0;
    double scale = 1;
  };
  // From a block's input: queries, keys and values.
  using Project = std::function<std::array<Value, 3>(Value x)>;
  // From its input and what attention gave: its output.
  using Finish = std::function<Value(Value x, Value attended)>;

  // Borrows the model, whose decoder must be complete.
  TowerBuilder(const Config& whole_config, ModelBuilder& model, uint32_t usual_image_token);

  // Checked readers of the tower's config.
  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] static uint32_t size_up_to(const Config& config, std::string_view key, uint32_t fallback,
                                           uint32_t most);
  [[nodiscard]] uint32_t width(std::string_view key, uint32_t fallback) const;
  [[nodiscard]] uint32_t layer_count(std::string_view key, uint32_t fallback) const;
  [[nodiscard]] Activation activation(std::string_view key, std::string_view fallback) const;
  // Heads that share the width equally.
  [[nodiscard]] Attention plain_attention(uint32_t width, std::string_view heads_key, uint32_t heads) const;
  // For one axis of a head: those of a quarter of its columns.
  [[nodiscard]] std::vector<float> axial_frequencies(uint32_t head_width, double usual_theta) const;
  // The first that the checkpoint has tensors under, or else the first.
  [[nodiscard]] std::string spelling(std::initializer_list<std::string_view> prefixes) const;

  [[nodiscard]] VisionTower& tower() const { return *description_.vision; }
  [[nodiscard]] uint32_t text_width() const { return text_width_; }
  void set_patches(uint32_t patch_side, uint32_t merge_side);
  // Before any of the rest that reads or writes patches.
  void add_state(uint32_t width, const Attention& attention);

  // Starts a stage with a row for each patch or token, whose tensors' names begin with `scope`.
  void start_stage(std::string scope, VisionTower::Stage stage = {});
  Value pixels(const PatchPixels& action);
  // A convolution whose stride is its side, over those.
  Value convolve(const std::string& layer, uint32_t frames, bool has_frame_axis, Bias bias);
  Value positions(const std::string& tensor, const std::vector<uint64_t>& shape, PatchPositions::Table form,
                  uint32_t side);
  // A matrix that is a whole tensor of this shape, whatever its name.
  WeightId declare(Weight weight, const std::vector<uint64_t>& shape);
  void write_patches(Value x);
  Value read_patches();
  // Two stages, since every patch's keys are needed before any can attend.
  void add_block(const std::string& scope, const Project& project, const Finish& finish,
                 bool is_windowed = false);
  // Starts a stage with a row for each token: its patches' side by side, or their mean.
  Value merge_patches(std::string scope, bool averages);
  // Of each patch's part of a row.
  Value layer_norm(const std::string& layer, Value x, double epsilon);
  // Ends a stage. Part 0 takes the place of the embeddings, and each later one is added after a layer.
  void write_features(Value x, uint32_t part = 0);
  // Has the decoder take that part at the end of its stage of the same number.
  void feed_decoder(uint32_t part = 0);
  void finish();

 private:
  Config config_;
  ModelBuilder& model_;
  ModelDescription& description_;
  size_t first_stage_;
  WeightId first_weight_;
  uint32_t text_width_;
  uint32_t width_ = 0;
  Attention attention_;
  StateSlot state_{};
  std::string scope_;
};

}  // namespace snug::vision
