#include "models/pooling/recipe.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "models/encoders/family.h"
#include "models/model_class.h"

namespace snug {
namespace {

using Mode = Pooling::Mode;
using Squash = Pooling::Squash;

constexpr uint32_t kMostLabels = 65536;

bool has_kind(const std::vector<Module>& modules, std::string_view kind) {
  return std::ranges::count(modules, kind, &Module::kind) > 0;
}

// A bare decoder whose table doubles as its head, as GPT2Model's does, can still generate.
bool lacks_head(const Config& config, const Checkpoint* checkpoint) {
  if (!class_of(config).ends_with("Model") || has_generating_class(config)) return false;
  if (checkpoint != nullptr && checkpoint->tensors.contains("lm_head.weight")) return false;
  return !config.flag("tie_word_embeddings", config.section("text_config").flag("tie_word_embeddings", true));
}

std::vector<std::string> read_labels(const Config& config) {
  const Config names = config.section("id2label");
  const auto named = static_cast<uint32_t>(names.values().is_object() ? names.values().object().size() : 0);
  const uint32_t count = named > 0 ? named : config.size("num_labels", 2);
  if (count > kMostLabels)
    refuse("{}: it has more than the limit of {} labels. Use another model.", config.path(), kMostLabels);
  std::vector<std::string> labels(count);
  for (uint32_t index = 0; index < count; ++index) labels[index] = names.text(std::to_string(index), "");
  return labels;
}

std::optional<Squash> read_activation(const Config& config, std::string_view key) {
  if (!config.has(key)) return std::nullopt;
  const std::string name = config.text(key, "");
  if (name.ends_with(".Identity")) return Squash::none;
  if (!name.ends_with(".Sigmoid")) config.refuse_unsupported(key);
  return Squash::logistic;
}

// Leaves a decoder's last stage with all that comes up to its final norm, and returns what it was.
Graph drop_output_layer(ModelDescription& model) {
  const Graph whole = std::exchange(model.stages.back(), Graph(model.stages.back().input().width));
  std::span<const Operation> kept = whole.operations();
  while (!kept.empty() && is_any_of<Linear, Scale, Cap>(kept.back().action))
    kept = kept.first(kept.size() - 1);
  for (const Operation& operation : kept)
    model.stages.back().append(operation.action, operation.inputs, operation.output.width);
  if (kept.empty()) model.stages.back().append(Scale{1}, {whole.input()}, whole.input().width);
  return whole;
}

}  // namespace

std::optional<PoolingRecipe> PoolingRecipe::find(const Config& config, const Config& text_config,
                                                 const Architecture& architecture,
                                                 const Checkpoint* checkpoint, bool pools) {
  const std::string folder = folder_of(config.path());
  const bool is_encoder = find_classifier(architecture.model_type) != nullptr;
  // A GGUF file has its own key for this, and what lies beside it does not count.
  if (checkpoint != nullptr && checkpoint->gguf) {
    if (!pools) return std::nullopt;
    refuse("{}: snug does not support GGUF files as embedders or rerankers. Use the model's safetensors.",
           config.path());
  }
  if (name_of(folder).starts_with("0_") && model_path::is_file(join_path(folder_of(folder), "modules.json")))
    refuse(
        "{}: snug does not support this early layout of sentence-transformers. Load the model and save it "
        "again with that package.",
        folder);
  refuse_other_tasks(config, is_encoder);

  PoolingRecipe recipe;
  FileTree tree;
  recipe.model_type_ = architecture.model_type;
  const std::vector<Module>& modules = recipe.modules_ = read_modules(tree, folder);
  const bool classifies = class_of(config).ends_with("ForSequenceClassification");
  const bool has_pooling = has_kind(modules, "Pooling");
  const bool must_pool = is_encoder || classifies || has_pooling || lacks_head(config, checkpoint) ||
                         (!modules.empty() && !has_generating_class(config));
  if (!must_pool && !pools) return std::nullopt;
  if (architecture.model_type == "t5")
    refuse("{}: snug does not support T5 as an embedder or a classifier. Use another model.", config.path());
  check_modules(folder, modules);
  recipe.head_ = has_kind(modules, "LogitScore") ? Head::token_score
                 : classifies && !has_pooling    ? Head::classifier
                                                 : Head::modules;
  if (is_encoder && recipe.head_ == Head::token_score)
    refuse("{}: snug does not support LogitScore after an encoder. Use another model.", folder);

  Pooling& pooling = *recipe.pooling_;
  pooling.looks_both_ways = is_encoder || !text_config.flag("is_causal", true) ||
                            (architecture.model_type.starts_with("gemma3") &&
                             text_config.flag("use_bidirectional_attention", false));
  if (recipe.head_ == Head::classifier) pooling.labels = read_labels(config);
  if (recipe.head_ == Head::token_score) pooling.labels.resize(1);
  pooling.keeps_output_layer = recipe.head_ == Head::token_score;
  pooling.text = read_text_rules(config, modules, recipe.head_ != Head::modules);
  return recipe;
}

void PoolingRecipe::begin(ModelBuilder& model) const { model.description().pooling = pooling_; }

void PoolingRecipe::score_tokens(const std::string& folder, const Graph& output_stage,
                                 PoolingHead& head) const {
  const Config config = Config::read(join_path(folder, modules_[1].folder + "/config.json"));
  ModelDescription& model = head.model().description();
  const auto* const output = std::get_if<Linear>(&output_stage.operations().back().action);
  if (output == nullptr || output_stage.operations().size() != model.stages.back().operations().size() + 1)
    refuse("{}: snug does not support LogitScore for {}, which scales its logits. Use another model.", folder,
           model_type_);
  const auto token = [&](std::string_view key) {
    const std::vector<uint32_t> ids = config.ids(key);
    if (ids.size() != 1 || ids[0] >= model.vocabulary_size)
      config.refuse_value(key, "but must be one of the model's tokens. Correct it.");
    return ids[0];
  };
  Pooling::TokenScore step{output->weight, token("true_token_id")};
  if (config.has("false_token_id")) step.other = token("false_token_id");
  require_plain_rows(head.model(), step.table);
  model.weights[step.table].role = WeightRole::table;
  head.pool({Mode::last});
  head.add(step);
  pooling_->width = 1;
}

void PoolingRecipe::read_scores(const Config& config) const {
  Pooling& pooling = *pooling_;
  for (size_t index = 0; index < pooling.labels.size(); ++index) {
    if (pooling.labels[index].empty()) pooling.labels[index] = fmt::format("LABEL_{}", index);
  }
  const std::string problem = config.text("problem_type", "");
  const bool is_single = pooling.labels.size() == 1;
  pooling.for_classifying = problem == "regression"                                ? Squash::none
                            : is_single || problem == "multi_label_classification" ? Squash::logistic
                                                                                   : Squash::softmax;
  // sentence-transformers has kept it in three places.
  std::optional<Squash> named = read_activation(
      read_config_if_present(folder_of(config.path()), "config_sentence_transformers.json"), "activation_fn");
  if (!named) named = read_activation(config.section("sentence_transformers"), "activation_fn");
  if (!named) named = read_activation(config, "sbert_ce_default_activation_function");
  pooling.for_ranking = named.value_or(is_single ? Squash::logistic : Squash::none);
}

void PoolingRecipe::finish(const Config& config, const Config& text_config, ModelBuilder& model) const {
  const std::string folder = folder_of(config.path());
  ModelDescription& description = model.description();
  Pooling& pooling = *pooling_;
  if (pooling.looks_both_ways && !std::ranges::all_of(description.states, &StateKind::of_encoder))
    refuse("{}: snug does not support attention that looks both ways in {}. Use another model.",
           config.path(), model_type_);
  const Classifier classify_encoder = find_classifier(model_type_);
  const Graph output_stage = classify_encoder == nullptr ? drop_output_layer(description) : Graph();
  PoolingHead head(model, pooling);
  if (head_ == Head::token_score) {
    score_tokens(folder, output_stage, head);
  } else if (head_ == Head::classifier && classify_encoder != nullptr) {
    classify_encoder(text_config, head);
  } else if (head_ == Head::classifier) {
    head.pool({Mode::last});
    head.to_labels("score", Bias::none);
    if (const std::vector<uint32_t> ids = text_config.ids("pad_token_id"); !ids.empty())
      pooling.padding_token = ids[0];
  } else if (modules_.size() > 1) {
    add_modules(folder, modules_, head, pooling);
  } else {
    // sentence-transformers' choice for a model that says nothing.
    head.pool(
        {class_of(config).ends_with("ForCausalLM") && !pooling.looks_both_ways ? Mode::last : Mode::mean});
  }
  if (pooling.is_classifier()) {
    read_scores(config);
  } else if (const Config own = read_config_if_present(folder, "config_sentence_transformers.json");
             own.has("truncate_dim")) {
    pooling.width = std::min(pooling.width, own.size("truncate_dim"));
  }
  pooling.text.most_tokens = std::min(pooling.text.most_tokens, description.context_limit);
  // The heads of pretraining and of other uses.
  for (const std::string_view part : {"pooler.", "cls.", "lm_head.", "vocab_", "head.", "decoder."})
    model.pass_over_all_under(part);
}

}  // namespace snug
