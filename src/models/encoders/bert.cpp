// BERT, RoBERTa, XLM-RoBERTa, DistilBERT and MPNet. Each sublayer has its norm after the residual.

#include <cmath>

#include "base/error.h"
#include "models/early/family.h"
#include "models/encoders/attention.h"
#include "models/encoders/family.h"
#include "models/pooling/head.h"

namespace snug {
namespace {

// Config keys, and the layers of a block.
struct Names {
  std::string_view width = "hidden_size";
  std::string_view mlp_width = "intermediate_size";
  std::string_view layers = "num_hidden_layers";
  std::string_view heads = "num_attention_heads";
  std::string_view activation = "hidden_act";

  std::string_view block = "encoder.layer";
  std::string_view query = "attention.self.query";
  std::string_view key = "attention.self.key";
  std::string_view value = "attention.self.value";
  std::string_view attention_output = "attention.output.dense";
  std::string_view attention_norm = "attention.output.LayerNorm";
  std::string_view up = "intermediate.dense";
  std::string_view down = "output.dense";
  std::string_view mlp_norm = "output.LayerNorm";
};

class Bert {
 public:
  Bert(const Config& config, ModelBuilder& model, const Names& names = {})
      : config_(config),
        model_(model),
        names_(names),
        width_(config.size(names.width, 768)),
        heads_(config.size(names.heads, 12)),
        epsilon_(config.positive("layer_norm_eps", 1e-12)) {
    if (config.text("position_embedding_type", "absolute") != "absolute")
      config.refuse_unsupported("position_embedding_type");
    if (config.flag("is_decoder", false)) config.refuse_unsupported("is_decoder");
  }

  [[nodiscard]] uint32_t heads() const { return heads_; }

  // With a padding token, positions count on from its id.
  void embed(uint32_t usual_vocabulary_size, bool has_types, std::optional<TokenId> padding_token) {
    constexpr std::string_view kPositionsKey = "max_position_embeddings";
    const uint32_t positions = config_.size(kPositionsKey, 512);
    const uint32_t skipped = padding_token ? *padding_token + 1 : 0;
    if (positions <= skipped)
      config_.refuse_value(kPositionsKey, "but must be more than one above 'pad_token_id'. Correct it.");
    model_.set_context_limit(positions - skipped);
    model_.declare_vocabulary({"embeddings.word_embeddings"}, {"lm_head"},
                              config_.size("vocab_size", usual_vocabulary_size), width_, true);
    Value x = model_.embed_tokens();
    if (has_types) {
      const WeightId types = model_.declare_table("embeddings.token_type_embeddings",
                                                  config_.size("type_vocab_size", 2), width_);
      x = model_.add(x, model_.look_up(types, Lookup::Key::token_type));
    }
    const WeightId table = model_.declare_table("embeddings.position_embeddings", positions, width_);
    const Value placed =
        padding_token
            ? model_.append(
                  Lookup{.table = table, .key = Lookup::Key::after_padding, .padding_token = *padding_token},
                  {}, width_)
            : model_.look_up(table, Lookup::Key::position);
    require_plain_rows(model_, table);
    norm("embeddings.LayerNorm", model_.add(x, placed));
  }

  void add_blocks(uint32_t usual_layers, std::optional<uint32_t> position_bias = std::nullopt) {
    const uint32_t layers = model_.layer_count(names_.layers, usual_layers);
    const uint32_t head_width = model_.head_width(width_, names_.heads, heads_);
    const uint32_t mlp_width = config_.size(names_.mlp_width, 3072);
    const Activation activation = model_.activation(names_.activation, "gelu");
    for (uint32_t layer = 0; layer < layers; ++layer) {
      const std::string scope = fmt::format("{}.{}.", names_.block, layer);
      Value x = model_.next_stage(scope);
      const Value queries = project(names_.query, x);
      const Value keys = project(names_.key, x);
      const Value attended = attend_both_ways(model_, queries, keys, project(names_.value, x),
                                              {head_width, 1 / std::sqrt(head_width), position_bias});
      x = norm(names_.attention_norm, model_.add(x, project(names_.attention_output, attended)));
      const Value inner = model_.activate(activation, model_.linear(names_.up, x, mlp_width, Bias::added));
      x = model_.add(x, project(names_.down, inner));
      // The last stage must hold no attention.
      norm(names_.mlp_norm, layer + 1 < layers ? x : model_.next_stage(scope));
    }
  }

 private:
  Value project(std::string_view layer, Value x) { return model_.linear(layer, x, width_, Bias::added); }

  // The first checkpoints keep TensorFlow's names.
  Value norm(std::string_view layer, Value x) {
    const auto declare = [&](std::string_view name, std::string_view old_name) {
      return model_.declare_tensor(
          model_.spelling({fmt::format("{}.{}", layer, name), fmt::format("{}.{}", layer, old_name)}),
          {width_});
    };
    const WeightId scale = declare("weight", "gamma");
    return model_.append(Norm{scale, declare("bias", "beta"), static_cast<float>(epsilon_), true}, {x},
                         width_);
  }

  const Config& config_;
  ModelBuilder& model_;
  Names names_;
  uint32_t width_;
  uint32_t heads_;
  double epsilon_;
};

void classify_first_token(PoolingHead& head, const std::string& inner, const Pooling::Step& activation,
                          const std::string& output) {
  head.pool({Pooling::Mode::first});
  head.linear(inner, head.width(), Bias::added);
  head.add(activation);
  head.to_labels(output, Bias::added);
}

}  // namespace

void build_bert(const Config& config, ModelBuilder& model) {
  Bert bert(config, model);
  bert.embed(30522, true, std::nullopt);
  bert.add_blocks(12);
}

void build_roberta(const Config& config, ModelBuilder& model) {
  const std::vector<uint32_t> padding = config.ids("pad_token_id");
  Bert bert(config, model);
  bert.embed(config.text("model_type", "") == "roberta" ? 50265 : 30522, true,
             padding.empty() ? 1 : std::min(padding[0], Config::kMostSize));
  bert.add_blocks(12);
}

void build_distilbert(const Config& config, ModelBuilder& model) {
  Bert bert(config, model,
            {"dim", "hidden_dim", "n_layers", "n_heads", "activation", "transformer.layer", "attention.q_lin",
             "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm", "ffn.lin1",
             "ffn.lin2", "output_layer_norm"});
  bert.embed(30522, false, std::nullopt);
  bert.add_blocks(6);
}

void build_mpnet(const Config& config, ModelBuilder& model) {
  // transformers takes these three from no config.
  constexpr uint32_t kBuckets = 32;
  constexpr uint32_t kFarthest = 128;
  constexpr TokenId kPadding = 1;
  if (config.size("relative_attention_num_buckets", kBuckets) != kBuckets)
    config.refuse_unsupported("relative_attention_num_buckets");
  Bert bert(config, model,
            {.query = "attention.attn.q",
             .key = "attention.attn.k",
             .value = "attention.attn.v",
             .attention_output = "attention.attn.o",
             .attention_norm = "attention.LayerNorm"});
  bert.embed(30527, false, kPadding);
  const WeightId table = model.declare_small_table("encoder.relative_attention_bias", kBuckets, bert.heads());
  bert.add_blocks(12, model.add_position_bias({{}, table, relative_buckets(kBuckets, kFarthest, true)}));
}

void classify_bert(const Config& /*config*/, PoolingHead& head) {
  classify_first_token(head, "pooler.dense", Pooling::Tanh{}, "classifier");
}

void classify_distilbert(const Config& /*config*/, PoolingHead& head) {
  classify_first_token(head, "pre_classifier", Activate{Activation::relu}, "classifier");
}

void classify_roberta(const Config& /*config*/, PoolingHead& head) {
  classify_first_token(head, "classifier.dense", Pooling::Tanh{}, "classifier.out_proj");
}

}  // namespace snug
