// T5, T5 v1.1, Flan-T5 and UL2.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "models/builder.h"
#include "models/early/family.h"

namespace snug {
namespace {

// Half the buckets count single steps, and the rest grow geometrically up to `farthest`. In f32, as
// transformers does it, since some distances fall exactly on a boundary.
uint32_t bucket_of(uint32_t distance, uint32_t buckets, uint32_t farthest) {
  const uint32_t exact = buckets / 2;
  if (distance < exact) return distance;
  const float growth = std::log(static_cast<float>(distance) / static_cast<float>(exact)) /
                       static_cast<float>(std::log(static_cast<double>(farthest) / exact));
  return std::min(buckets - 1, exact + static_cast<uint32_t>(growth * static_cast<float>(buckets - exact)));
}

class T5 {
 public:
  T5(const Config& config, ModelBuilder& model)
      : config_(config),
        model_(model),
        width_(config.size(config.spelling({"d_model", "hidden_size"}), 512)),
        heads_(config.size(config.spelling({"num_heads", "num_attention_heads"}), 8)),
        head_width_(model.explicit_head_width(config.spelling({"d_kv", "head_dim"}), 64, heads_)),
        mlp_width_(config.size("d_ff", 2048)),
        epsilon_(config.positive("layer_norm_epsilon", 1e-6)) {
    const std::string kind = config.text("feed_forward_proj", "relu");
    const bool says_gated = kind.starts_with("gated-");
    is_gated_ = config.flag("is_gated_act", says_gated);
    const std::string function = kind == "gated-gelu" ? "gelu_new" : kind.substr(says_gated ? 6 : 0);
    activation_ = config.has("dense_act_fn") ? model.activation("dense_act_fn", "")
                                             : model.activation_named(function, "feed_forward_proj");
  }

  void build() {
    const uint32_t encoder_layers =
        model_.layer_count(config_.spelling({"num_layers", "num_hidden_layers"}), 6);
    const uint32_t decoder_layers = model_.layer_count("num_decoder_layers", encoder_layers);
    const bool tied = config_.flag("tie_word_embeddings", true);
    model_.set_context_limit(ModelBuilder::kUnboundedContext);
    model_.expect_activations_beyond_f16();
    model_.declare_vocabulary({"shared", "encoder.embed_tokens", "decoder.embed_tokens"}, {"lm_head"},
                              config_.size("vocab_size", 32128), width_, tied);
    // The first checkpoints hold this, and nothing has ever read it.
    model_.pass_over("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight");

    // Until the decoder's keys and values are written, the encoder's pass through the first of their slots.
    std::vector<StateSlot> memories;
    while (memories.size() < decoder_layers)
      memories.push_back(model_.add_state({heads_, head_width_, true}));
    build_encoder(encoder_layers, memories);

    model_.start_decoder();
    const AttentionStyle style{head_width_, 1, position_bias("decoder", false)};
    model_.embed_tokens();
    for (uint32_t layer = 0; layer < decoder_layers; ++layer) {
      Value x = model_.next_stage(fmt::format("decoder.block.{}.layer.", layer));
      x = self_attention(x, model_.add_state({heads_, head_width_}), style);
      const Value queries = project("1.EncDecAttention.q", model_.rms_norm("1.layer_norm", x, epsilon_));
      const Value attended = model_.attend_to(memories[layer], queries, {head_width_, 1});
      feed_forward("2.", model_.add(x, model_.linear("1.EncDecAttention.o", attended, width_, Bias::none)));
    }
    Value x = model_.rms_norm("decoder.final_layer_norm", model_.next_stage(), epsilon_);
    if (config_.flag("scale_decoder_outputs", tied)) x = model_.scale(x, 1 / std::sqrt(width_));
    model_.project_to_logits(x);
  }

 private:
  void build_encoder(uint32_t layers, const std::vector<StateSlot>& memories) {
    const AttentionStyle style{head_width_, 1, position_bias("encoder", true)};
    model_.embed_tokens();
    for (uint32_t layer = 0; layer < layers; ++layer) {
      const Value x = model_.next_stage(fmt::format("encoder.block.{}.layer.", layer));
      feed_forward("1.", self_attention(x, memories[0], style));
    }
    const Value encoded = model_.rms_norm("encoder.final_layer_norm", model_.next_stage(), epsilon_);
    for (size_t layer = 0; layer < memories.size(); ++layer) {
      const std::string attention = fmt::format("decoder.block.{}.layer.1.EncDecAttention.", layer);
      const Value keys = project(attention + "k", encoded);
      model_.write_kv(memories[layer], keys, project(attention + "v", encoded));
    }
  }

  // The first block's table serves its whole stack.
  uint32_t position_bias(std::string_view stack, bool looks_ahead) {
    constexpr std::string_view kBucketsKey = "relative_attention_num_buckets";
    constexpr std::string_view kFarthestKey = "relative_attention_max_distance";
    const uint32_t buckets = config_.size(kBucketsKey, 32);
    const uint32_t farthest = config_.size(kFarthestKey, 128);
    if (buckets < 4 || buckets > 1024)
      config_.refuse_value(kBucketsKey, "but must be from 4 to 1024. Correct it.");
    if (farthest <= buckets / 2 || farthest > 16384) {
      config_.refuse_value(kFarthestKey, "but must be above half the buckets and at most 16384. Correct it.");
    }
    PositionBias bias;
    bias.table = model_.declare_small_table(
        fmt::format("{}.block.0.layer.0.SelfAttention.relative_attention_bias", stack), buckets, heads_);
    bias.buckets = relative_buckets(buckets, farthest, looks_ahead);
    return model_.add_position_bias(std::move(bias));
  }

  Value project(std::string_view layer, Value x) {
    return model_.linear(layer, x, heads_ * head_width_, Bias::none);
  }

  Value self_attention(Value x, StateSlot slot, const AttentionStyle& style) {
    const Value normed = model_.rms_norm("0.layer_norm", x, epsilon_);
    const Value keys = project("0.SelfAttention.k", normed);
    model_.write_kv(slot, keys, project("0.SelfAttention.v", normed));
    const Value attended = model_.attend_to(slot, project("0.SelfAttention.q", normed), style);
    return model_.add(x, model_.linear("0.SelfAttention.o", attended, width_, Bias::none));
  }

  void feed_forward(const std::string& part, Value x) {
    const Value normed = model_.rms_norm(part + "layer_norm", x, epsilon_);
    const std::string mlp = part + "DenseReluDense.";
    Value inner = model_.linear(mlp + (is_gated_ ? "wi_0" : "wi"), normed, mlp_width_, Bias::none);
    inner = is_gated_ ? model_.activate_gated(activation_, inner,
                                              model_.linear(mlp + "wi_1", normed, mlp_width_, Bias::none))
                      : model_.activate(activation_, inner);
    model_.add(x, model_.linear(mlp + "wo", inner, width_, Bias::none));
  }

  const Config& config_;
  ModelBuilder& model_;
  uint32_t width_;
  uint32_t heads_;
  uint32_t head_width_;
  uint32_t mlp_width_;
  double epsilon_;
  bool is_gated_ = false;
  Activation activation_ = Activation::relu;
};

}  // namespace

std::vector<uint32_t> relative_buckets(uint32_t count, uint32_t farthest, bool looks_ahead) {
  const uint32_t each_way = looks_ahead ? count / 2 : count;
  std::vector<uint32_t> buckets;
  for (uint32_t behind = farthest; behind > 0; --behind)
    buckets.push_back(bucket_of(behind, each_way, farthest));
  for (uint32_t ahead = 0; ahead <= farthest; ++ahead)
    buckets.push_back(looks_ahead && ahead > 0 ? each_way + bucket_of(ahead, each_way, farthest) : 0);
  return buckets;
}

void build_t5(const Config& config, ModelBuilder& model) { T5(config, model).build(); }

}  // namespace snug
