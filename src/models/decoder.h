#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "models/builder.h"
#include "models/rope.h"

// What the architectures that descend from Llama have in common.
namespace snug {

// What a config means by leaving a key out. A 0 stands for what follows from the other sizes.
struct DecoderDefaults {
  uint32_t vocabulary_size;
  uint32_t width;
  uint32_t mlp_width;
  uint32_t layers;
  uint32_t heads;
  uint32_t kv_heads;
  uint32_t head_width;
  uint32_t positions;
  double epsilon = 1e-6;
  bool ties_embeddings = false;
  std::string_view activation_key = "hidden_act";
  std::string_view activation = "silu";
};

// How one layer's attention differs from Llama's.
struct AttentionOptions {
  uint32_t rope = 0;
  uint32_t window = 0;
  Bias bias = Bias::none;  // Of queries, keys and values.
  Bias output_bias = Bias::none;
  bool norms_heads = false;  // Of queries and keys.
  bool has_sinks = false;
  std::optional<double> scale;
  double cap = 0;
};

// For settings where null means none, while leaving the key out means the default.
bool is_set_to_null(const Config& config, std::string_view key);
// 0 for none.
uint32_t size_or_none(const Config& config, std::string_view key, uint32_t fallback);
double limit_or_none(const Config& config, std::string_view key, double fallback);
// From 0 up.
uint32_t count_of(const Config& config, std::string_view key, uint32_t fallback);

class Decoder {
 public:
  using Sublayer = std::function<Value(uint32_t layer, Value normed)>;

  // Borrows the first two.
  Decoder(const Config& config, ModelBuilder& model, const DecoderDefaults& defaults);

  [[nodiscard]] Bias bias_if(std::string_view key, bool fallback = false) const;
  // Whether each layer is of `type` rather than full attention: by `layer_types`, or else by the rule.
  [[nodiscard]] std::vector<bool> layers_of_type(std::string_view type,
                                                 const std::function<bool(uint32_t layer)>& rule) const;
  // Qwen's windows, by layer.
  [[nodiscard]] std::vector<uint32_t> windows_if_used() const;
  // Sets the context limit too.
  uint32_t add_rope(const RopeDefaults& defaults = {});
  uint32_t add_rope(RopeSettings settings);

  Value embed();
  Value start_layer(uint32_t layer);
  Value norm(std::string_view layer, Value x) { return model_.rms_norm(layer, x, epsilon); }
  // With its four projections.
  Value attention(Value x, const AttentionOptions& options);
  // What lies between those.
  Value attend(Value queries, Value keys, Value values, const AttentionOptions& options);
  Value mlp(Value x, Bias bias = Bias::none) { return mlp_under("mlp", x, mlp_width, bias); }
  Value mlp_under(std::string_view scope, Value x, uint32_t inner_width, Bias bias = Bias::none);
  Value head();

  // A whole model whose layers add two sublayers to the stream, each after a norm.
  void build(const Sublayer& mixer, const Sublayer& feed_forward);
  // The same, with mlp() second.
  void build(const Sublayer& mixer);

  const uint32_t width;
  const uint32_t mlp_width;
  const uint32_t layers;
  const uint32_t heads;
  const uint32_t head_width;
  const uint32_t kv_heads;
  const uint32_t positions;
  const double epsilon;
  const Activation activation;
  float activation_limit = 0;  // See Activate.

 private:
  const Config& config_;
  ModelBuilder& model_;
  DecoderDefaults defaults_;
};

}  // namespace snug
