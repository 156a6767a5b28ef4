// One head is both the keys and the values. A token sees a short window of them and, in most layers, the past
// before that with one key for each group of tokens: either all of those, or the few that an indexer chooses.

#include "models/deepseek/compressed_attention.h"

#include <cmath>

#include "base/error.h"
#include "models/deepseek/routed_layers.h"
#include "models/sparse.h"

namespace snug {
namespace {

enum class Past { none, indexed, whole };
constexpr std::string_view kIndexed = "compressed_sparse_attention";
constexpr std::string_view kWhole = "heavily_compressed_attention";

std::vector<Past> read_pasts(const Config& config, uint32_t layers) {
  std::vector<Past> pasts;
  if (config.has("layer_types")) {
    for (const size_t type :
         read_layer_types(config, "layer_types", layers, {"sliding_attention", kIndexed, kWhole}))
      pasts.push_back(static_cast<Past>(type));
    return pasts;
  }
  const Json& ratios = config.values()["compress_ratios"];
  if (!ratios.is_null() && (!ratios.is_array() || ratios.array().size() < layers))
    config.refuse_value("compress_ratios",
                        fmt::format("but must list each of the {} layers. Correct it.", layers));
  for (uint32_t layer = 0; layer < layers; ++layer) {
    const Json ratio = ratios.is_null() ? Json(layer > 2 && layer % 2 == 1 ? 4 : 128) : ratios.array()[layer];
    const double tokens = ratio.is_number() ? ratio.number() : -1;
    if (tokens != 0 && tokens != 4 && tokens != 128) config.refuse_unsupported("compress_ratios");
    pasts.push_back(tokens == 0 ? Past::none : tokens == 4 ? Past::indexed : Past::whole);
  }
  return pasts;
}

uint32_t read_rate(const Config& config, std::string_view old_key, std::string_view type, uint32_t usual) {
  return read_group_tokens(config, old_key, read_group_tokens(config.section("compress_rates"), type, usual));
}

// The published config has one scaling, which is only for layers with a compressed past.
RopeSettings read_own_rope(const Config& config, const Decoder& decoder, bool is_compressed) {
  const Config nested = config.section("rope_parameters");
  const char* const name = is_compressed ? "compress" : "main";
  Json::Object parameters;
  if (nested.has("main") && nested.has("compress")) {
    parameters = nested.section(name).values().object();
  } else {
    const Config flat = config.has("rope_scaling") ? config.section("rope_scaling") : nested;
    if (is_compressed && flat.values().is_object()) parameters = flat.values().object();
    const double share = config.positive("qk_rope_head_dim", decoder.head_width / 8.0) / decoder.head_width;
    parameters.insert(parameters.end(),
                      {{"rope_theta", is_compressed ? config.positive("compress_rope_theta", 160000)
                                                    : config.positive("rope_theta", 10000)},
                       {"partial_rotary_factor", config.positive("partial_rotary_factor", share)},
                       {"attention_factor", flat.positive("attention_factor", 1)}});
  }
  RopeSettings settings = read_rope({Json::Object{{"rope_parameters", std::move(parameters)}}, config.path()},
                                    decoder.head_width, decoder.positions);
  settings.rope.pairs_neighbours = true;
  return settings;
}

// Names are DeepSeek's, or else those of transformers' modules.
class CompressedAttention {
 public:
  CompressedAttention(const Config& config, ModelBuilder& model, Decoder& decoder)
      : model_(model),
        heads_(decoder.heads),
        width_(decoder.head_width),
        epsilon_(decoder.epsilon),
        query_rank_(config.size("q_lora_rank", 1024)),
        output_groups_(config.size("o_groups", 8)),
        output_rank_(config.size("o_lora_rank", 1024)),
        window_(config.size("sliding_window", 128)),
        pasts_(read_pasts(config, decoder.layers)),
        indexed_tokens_(read_rate(config, "compress_rate_csa", kIndexed, 4)),
        whole_tokens_(read_rate(config, "compress_rate_hca", kWhole, 128)),
        index_width_(model.explicit_head_width("index_head_dim", 128, 1)),
        index_heads_(read_indexer_heads(config, "index_n_heads", 64, index_width_)),
        chosen_(read_chosen_count(config, "index_topk", 512)) {
    if (config.flag("attention_bias", false)) config.refuse_unsupported("attention_bias");
    if (decoder.kv_heads != 1) config.refuse_unsupported("num_key_value_heads");
    if (heads_ * width_ % output_groups_ != 0 ||
        uint64_t{output_groups_} * output_rank_ > Config::kMostSize) {
      config.refuse_value(
          "o_groups", fmt::format("but must divide the heads' {} columns, and leave at most {}. Correct it.",
                                  heads_ * width_, Config::kMostSize));
    }
    plain_rotary_ = add_rotary(decoder, read_own_rope(config, decoder, false));
    compressed_rotary_ = add_rotary(decoder, read_own_rope(config, decoder, true));
    if (compressed_rotary_.width > index_width_) {
      config.refuse_value("index_head_dim", fmt::format("but {} columns of a head rotate. Correct it.",
                                                        compressed_rotary_.width));
    }
  }

  Value operator()(uint32_t layer, Value x) {
    scope_ = model_.spelling({"attn", "self_attn"}) + ".";
    const Past past = pasts_[layer];
    const Rotary& rotary = past == Past::none ? plain_rotary_ : compressed_rotary_;
    const Value latent =
        model_.rms_norm(named("q_norm", "q_a_norm"), project("wq_a", "q_a_proj", x, query_rank_), epsilon_);
    const Value keys =
        model_.rms_norm(named("kv_norm", "norm"), project("wkv", "kv_proj", x, width_), epsilon_);
    const StateSlot recent = cache_keys(model_, rotate(keys, rotary, width_), width_, window_);
    AttendSparsely action{.state = recent,
                          .scale = static_cast<float>(1 / std::sqrt(width_)),
                          .sinks = model_.declare_tensor(named("attn_sink", "sinks"), {heads_})};
    if (past != Past::none) {
      action.window = recent;
      action.state = compress("compressor.", x, width_, past);
    }
    const std::optional<Value> chosen =
        past == Past::indexed ? std::optional(choose(x, latent)) : std::nullopt;
    const Value queries =
        model_.plain_rms_norm(project("wq_b", "q_b_proj", latent, heads_ * width_), epsilon_, width_);
    // The values were rotated too, since they are the keys.
    const Value gathered = rotate(attend_sparsely(model_, action, rotate(queries, rotary, width_), chosen),
                                  rotary, width_, true);
    const WeightId by_group = model_.declare_matrix(named("wo_a", "o_a_proj"), output_groups_ * output_rank_,
                                                    gathered.width / output_groups_);
    return project("wo_b", "o_b_proj",
                   model_.linear_by_head({by_group, output_groups_, 0, output_rank_, false}, gathered),
                   x.width);
  }

 private:
  // It turns a head's last columns.
  struct Rotary {
    uint32_t rope = 0;
    uint32_t width = 0;
  };

  static Rotary add_rotary(Decoder& decoder, const RopeSettings& settings) {
    return {decoder.add_rope(settings), static_cast<uint32_t>(2 * settings.rope.frequencies.size())};
  }

  [[nodiscard]] std::string named(const std::string& published, const std::string& own) const {
    return model_.spelling({scope_ + published, scope_ + own});
  }

  Value project(const std::string& published, const std::string& own, Value x, uint32_t outputs) {
    return model_.linear(named(published, own), x, outputs, Bias::none);
  }

  Value rotate(Value x, const Rotary& rotary, uint32_t head_width, bool is_inverse = false) {
    return model_.append(RoPE{.rope = rotary.rope,
                              .head_width = head_width,
                              .first_column = head_width - rotary.width,
                              .is_inverse = is_inverse},
                         {x}, x.width);
  }

  StateSlot compress(const std::string& part, Value x, uint32_t width, Past past) {
    const bool overlaps = past == Past::indexed;
    const uint32_t tokens = overlaps ? indexed_tokens_ : whole_tokens_;
    const uint32_t projected = overlaps ? 2 * width : width;
    const Value keys = project(part + "wkv", part + "kv_proj", x, projected);
    const Value gates = project(part + "wgate", part + "gate_proj", x, projected);
    return compress_keys(
        model_, keys, gates,
        {.group_tokens = tokens,
         .overlaps = overlaps,
         .biases = model_.declare_tensor(named(part + "ape", part + "position_bias"), {tokens, projected}),
         .norm = model_.declare_tensor(named(part + "norm.weight", part + "kv_norm.weight"), {width}),
         .epsilon = epsilon_,
         .rope = compressed_rotary_.rope,
         .first_rotated = width - compressed_rotary_.width});
  }

  Value choose(Value x, Value latent) {
    const std::string part = named("indexer.compressor", "compressor.indexer").substr(scope_.size()) + ".";
    const StateSlot keys = compress(part, x, index_width_, Past::indexed);
    const Value queries = project("indexer.wq_b", part + "q_b_proj", latent, index_heads_ * index_width_);
    const Value weights = project("indexer.weights_proj", part + "scorer.weights_proj", x, index_heads_);
    return choose_keys(model_, keys, rotate(queries, compressed_rotary_, index_width_), weights, chosen_);
  }

  ModelBuilder& model_;
  uint32_t heads_;
  uint32_t width_;
  double epsilon_;
  uint32_t query_rank_;
  uint32_t output_groups_;
  uint32_t output_rank_;
  uint32_t window_;
  std::vector<Past> pasts_;
  uint32_t indexed_tokens_;  // For each key.
  uint32_t whole_tokens_;
  uint32_t index_width_;
  uint32_t index_heads_;
  uint32_t chosen_;
  Rotary plain_rotary_;
  Rotary compressed_rotary_;
  std::string scope_;
};

}  // namespace

Decoder::Sublayer compressed_attention(const Config& config, ModelBuilder& model, Decoder& decoder) {
  return CompressedAttention(config, model, decoder);
}

}  // namespace snug
