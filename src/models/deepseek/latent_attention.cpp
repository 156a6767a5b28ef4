#include "models/deepseek/latent_attention.h"

#include <cmath>

#include "base/error.h"

namespace snug {
namespace {

// For most, the latents' norms do not follow the config.
constexpr double kLatentEpsilon = 1e-6;

// Only a token's latent and its one rotated key are cached. Each head's query is carried into the latent's
// space, and what it gathers there is carried back out.
class LatentAttention {
 public:
  LatentAttention(const Config& config, ModelBuilder& model, Decoder& decoder, const LatentDefaults& defaults,
                  Indexer indexer)
      : model_(model),
        indexer_(std::move(indexer)),
        epsilon_(defaults.norms_follow_config ? decoder.epsilon : kLatentEpsilon),
        heads_(decoder.heads),
        query_rank_(size_or_none(config, "q_lora_rank", defaults.query_rank)),
        rank_(model.explicit_head_width("kv_lora_rank", 512, heads_)),
        plain_width_(model.explicit_head_width("qk_nope_head_dim", defaults.plain_width, heads_)),
        rotary_width_(defaults.rotary_width == 0 && count_of(config, "qk_rope_head_dim", 0) == 0
                          ? 0
                          : model.explicit_head_width("qk_rope_head_dim", defaults.rotary_width, heads_)),
        value_width_(model.explicit_head_width("v_head_dim", defaults.value_width, heads_)),
        bias_(decoder.bias_if("attention_bias")) {
    if (rank_ + rotary_width_ > ModelBuilder::kMostHeadWidth) {
      config.refuse_value("kv_lora_rank",
                          fmt::format("but with qk_rope_head_dim the limit is {}. Correct it.",
                                      ModelBuilder::kMostHeadWidth));
    }
    if (indexer_ && query_rank_ == 0) config.refuse_unsupported("q_lora_rank");
    if (rotary_width_ == 0) {
      scale_ = 1 / std::sqrt(plain_width_);
      model.set_context_limit(decoder.positions);
      return;
    }
    RopeSettings settings = read_rope(config, rotary_width_, decoder.positions);
    settings.rope.pairs_neighbours =
        defaults.always_interleaves || is_on_unless_null(config, "rope_interleave");
    scale_ = settings.score_factor / std::sqrt(plain_width_ + rotary_width_);
    rope_ = decoder.add_rope(std::move(settings));
  }

  Value operator()(uint32_t layer, Value x) const {
    const uint32_t query_width = plain_width_ + rotary_width_;
    const Value query_input = query_rank_ == 0 ? x : compress_queries(x);
    const KeyChoice choice = indexer_ ? indexer_(layer, x, query_input) : KeyChoice{};
    const Value queries = model_.linear(query_rank_ == 0 ? "self_attn.q_proj" : "self_attn.q_b_proj",
                                        query_input, heads_ * query_width, Bias::none);
    const Value compressed = model_.linear("self_attn.kv_a_proj_with_mqa", x, rank_ + rotary_width_, bias_);
    const Value latent =
        model_.rms_norm("self_attn.kv_a_layernorm", model_.select(compressed, 0, rank_), epsilon_);
    const Value keys = with_rotated(latent, compressed, rank_, 1);

    const auto [into_latent, out_of_latent] = declare_expansion();
    const Value absorbed =
        model_.linear_by_head(into_latent, model_.select(queries, 0, plain_width_, query_width));
    const Value gathered = attend(with_rotated(absorbed, queries, plain_width_, heads_), keys, choice);
    const Value values = model_.linear_by_head(out_of_latent, gathered);
    return model_.linear("self_attn.o_proj", values, x.width, bias_);
  }

 private:
  // One matrix expands the latent to keys and values. GGUF has its two parts apart, the keys' transposed.
  [[nodiscard]] std::pair<LinearByHead, LinearByHead> declare_expansion() const {
    if (model_.has_any_under("self_attn.k_b_proj")) {
      const WeightId keys = model_.declare_matrix("self_attn.k_b_proj", heads_ * rank_, plain_width_);
      const WeightId values = model_.declare_matrix("self_attn.v_b_proj", heads_ * value_width_, rank_);
      return {{keys, heads_, 0, rank_, false}, {values, heads_, 0, value_width_, false}};
    }
    const WeightId both =
        model_.declare_matrix("self_attn.kv_b_proj", heads_ * (plain_width_ + value_width_), rank_);
    return {{both, heads_, 0, plain_width_, true}, {both, heads_, plain_width_, value_width_, false}};
  }

  [[nodiscard]] Value compress_queries(Value x) const {
    return model_.rms_norm("self_attn.q_a_layernorm",
                           model_.linear("self_attn.q_a_proj", x, query_rank_, bias_), epsilon_);
  }

  // Each head of `plain`, and then the columns of that head of `x` from `first` on, rotated.
  [[nodiscard]] Value with_rotated(Value plain, Value x, uint32_t first, uint32_t heads) const {
    if (rotary_width_ == 0) return plain;
    const Value turning = model_.select(x, first, rotary_width_, first + rotary_width_);
    return model_.join(plain, model_.apply_rope(turning, rope_, rotary_width_), heads);
  }

  [[nodiscard]] Value attend(Value queries, Value keys, const KeyChoice& choice) const {
    if (!indexer_) return model_.attend_to_latents(queries, keys, rank_, scale_);
    const AttendSparsely action{cache_keys(model_, keys, rank_), static_cast<float>(scale_), choice.run,
                                choice.sees_tail};
    return attend_sparsely(model_, action, queries, choice.numbers);
  }

  ModelBuilder& model_;
  Indexer indexer_;
  double epsilon_;
  uint32_t heads_;
  uint32_t query_rank_;
  uint32_t rank_;
  uint32_t plain_width_;
  uint32_t rotary_width_;
  uint32_t value_width_;
  Bias bias_;
  double scale_ = 1;
  uint32_t rope_ = 0;
};

}  // namespace

bool is_on_unless_null(const Config& config, std::string_view key) {
  return config.flag(key, !is_set_to_null(config, key));
}

Decoder::Sublayer latent_attention(const Config& config, ModelBuilder& model, Decoder& decoder,
                                   const LatentDefaults& defaults, Indexer indexer) {
  return LatentAttention(config, model, decoder, defaults, std::move(indexer));
}

}  // namespace snug
