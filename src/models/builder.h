#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/description.h"
#include "models/weight_binder.h"

namespace snug {

enum class Bias { none, added };

struct AttentionStyle {
  uint32_t head_width;
  double scale;
  std::optional<uint32_t> position_bias;
  uint32_t window = 0;
  double cap = 0;
  std::optional<WeightId> sinks;
  bool is_chunked = false;
};

// What an architecture is written with. Each call declares the weights that it needs and appends an
// operation to the current stage. Layer names are relative to the stage's scope.
class ModelBuilder {
 public:
  static constexpr uint32_t kMostLayers = 1024;
  static constexpr uint32_t kMostHeadWidth = StateKind::kMostHeadWidth;
  // For models whose positions are relative, and whose configs set no limit.
  static constexpr uint32_t kUnboundedContext = 32768;

  // `config` is the text model's, which may be a section of `whole_config`.
  ModelBuilder(const Config& whole_config, const Config& config, const Checkpoint* checkpoint,
               TensorNaming naming);
  ModelDescription finish(Reporter& reporter) &&;

  // For what lies outside the text model's stages: a pooling model's head, or a vision tower.
  [[nodiscard]] ModelDescription& description() { return model_; }
  [[nodiscard]] WeightBinder& binder() { return binder_; }

  // Checked readers of the config keys with limits of their own.
  [[nodiscard]] uint32_t layer_count(std::string_view key, uint32_t fallback) const;
  // `width` shared among the number of heads under `heads_key`.
  [[nodiscard]] uint32_t head_width(uint32_t width, std::string_view heads_key, uint32_t heads) const;
  [[nodiscard]] uint32_t explicit_head_width(std::string_view key, uint32_t fallback, uint32_t heads) const;
  [[nodiscard]] Activation activation(std::string_view key, std::string_view fallback) const;
  [[nodiscard]] Activation activation_named(std::string_view name, std::string_view key) const;

  // A multimodal config says so outside the text model's section.
  [[nodiscard]] bool ties_embeddings(bool fallback) const;

  [[nodiscard]] const Config& whole_config() const { return whole_config_; }
  [[nodiscard]] uint32_t context_limit() const { return model_.context_limit; }
  void set_context_limit(uint32_t tokens) { model_.context_limit = tokens; }
  void expect_activations_beyond_f16() { model_.activations_exceed_f16 = true; }
  // As GPT-2 does. It holds for linear() from here on.
  void store_linears_input_major() { input_major_ = true; }
  // As Gemma does. It holds for rms_norm() from here on.
  void store_norm_scales_as(VectorForm form) { norm_form_ = form; }
  void set_short_tokens(uint32_t tokens) { model_.short_tokens = tokens; }
  // False with no checkpoint.
  [[nodiscard]] bool has_any_under(std::string_view prefix) const {
    return binder_.has_any_under(scoped(prefix));
  }
  // The first of a layer's or tensor's names that the checkpoint has, or else the first.
  [[nodiscard]] std::string spelling(std::initializer_list<std::string> names) const;
  void pass_over(std::string_view tensor) { binder_.pass_over(tensor); }
  void pass_over_all_under(std::string_view prefix) { binder_.pass_over_all_under(prefix); }
  uint32_t add_rope(Rope rope);
  uint32_t add_position_bias(PositionBias bias);
  StateSlot add_state(StateKind kind);
  WeightId declare_tensor(std::string_view tensor, const std::vector<uint64_t>& shape,
                          VectorForm form = VectorForm::plain);
  WeightId declare_matrix(std::string_view layer, uint32_t outputs, uint32_t inputs);
  // One of the `count` in a tensor.
  WeightId declare_slice(std::string_view tensor, uint32_t index, uint32_t count, uint32_t outputs,
                         uint32_t inputs, bool input_major);
  [[nodiscard]] WeightId next_weight() const { return static_cast<WeightId>(model_.weights.size()); }
  // One that is read a row at a time.
  WeightId declare_table(std::string_view layer, uint32_t rows, uint32_t columns);
  // The same, of whole numbers.
  WeightId declare_index_table(std::string_view tensor, uint32_t rows, uint32_t columns);
  WeightId declare_small_table(std::string_view layer, uint32_t rows, uint32_t columns);
  // A short tensor of I64 that sets how the model works. Empty with no checkpoint, or if it has none.
  std::vector<uint64_t> read_integers(std::string_view tensor, uint32_t count) {
    return binder_.read_integers(scoped(tensor), count);
  }
  [[nodiscard]] const Weight& weight(WeightId id) const { return model_.weights[id]; }
  // A table that may be in FP8. Its rows then need a scale, which the caller applies.
  WeightId declare_unscaled_table(std::string_view layer, uint32_t rows, uint32_t columns) {
    return binder_.bind_unscaled_table({scoped(layer), WeightRole::table, rows, columns});
  }
  [[nodiscard]] const StateKind& state(StateSlot slot) const { return model_.states[slot.kind]; }
  // The embedding table and the output layer, each by its spellings. They may be one tensor.
  void declare_vocabulary(const std::vector<std::string>& table, const std::vector<std::string>& head,
                          uint32_t vocabulary_size, uint32_t width, bool tied);

  // Starts a stage whose tensors' names begin with `scope`, and returns the last stage's result.
  Value next_stage(std::string scope = "");
  // Makes all the stages so far the encoder, and starts again.
  void start_decoder();

  // Any operation, to the current stage.
  Value append(const Operation::Action& action, std::vector<Value> inputs, uint32_t width);
  Value look_up(WeightId table, Lookup::Key key);
  Value embed_tokens();
  Value embed_positions(std::string_view table, uint32_t positions, uint32_t width);
  Value project_to_logits(Value x);

  Value linear(std::string_view layer, Value x, uint32_t outputs, Bias bias);
  Value linear_by_head(const LinearByHead& action, Value x);
  Value mixture_of_experts(Mixture mixture, Value x, Value scores);
  // Of each head, if a width is given.
  Value rms_norm(std::string_view layer, Value x, double epsilon,
                 std::optional<uint32_t> head_width = std::nullopt);
  // The same without a scale.
  Value plain_rms_norm(Value x, double epsilon, std::optional<uint32_t> head_width = std::nullopt);
  Value affine(Value x, std::optional<WeightId> scale, std::optional<WeightId> bias = std::nullopt);
  Value layer_norm(std::string_view layer, Value x, double epsilon);
  Value activate(Activation function, Value x);
  Value activate_gated(Activation function, Value gate, Value x);
  Value gate(Value x, Value gates);
  // With a limit of 0, nothing happens.
  Value cap(Value x, double limit);
  Value add(Value x, Value y);
  Value scale(Value x, double factor);
  // Of each run of `period` columns, or of the whole.
  Value select(Value x, uint32_t first, uint32_t count, std::optional<uint32_t> period = std::nullopt);
  Value join(Value x, Value y, uint32_t heads);
  // Queries, keys and values that take turns every `run` columns.
  std::array<Value, 3> split_in_three(Value x, uint32_t run);
  Value apply_rope(Value x, uint32_t rope, uint32_t head_width);
  void write_kv(StateSlot slot, Value keys, Value values);
  Value attend_to(StateSlot slot, Value queries, const AttentionStyle& style);
  // Causal self-attention, with a slot of its own.
  Value attend(Value queries, Value keys, Value values, const AttentionStyle& style);
  // The same over one head of keys, whose first columns are the values.
  Value attend_to_latents(Value queries, Value keys, uint32_t latent_width, double scale);
  Value convolve(StateSlot slot, std::string_view layer, Value x, uint32_t taps);
  Value delta_rule(const DeltaRule& action, Value queries_keys_values, Value decays, Value strengths);

 private:
  [[nodiscard]] std::string scoped(std::string_view name) const { return scope_ + std::string(name); }
  WeightId declare_vector(std::string_view layer, std::string_view kind, uint32_t size);

  const Config& whole_config_;
  const Config& config_;
  ModelDescription model_;
  WeightBinder binder_;
  std::string scope_;
  bool input_major_ = false;
  VectorForm norm_form_ = VectorForm::plain;
  WeightId table_ = 0;
  WeightId head_ = 0;
  WeightId first_after_vocabulary_ = 0;
};

}  // namespace snug
