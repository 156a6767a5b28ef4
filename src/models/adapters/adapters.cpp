#include "models/adapters/adapters.h"

#include "base/error.h"
#include "models/adapters/expert_adapters.h"
#include "models/adapters/gguf_order.h"
#include "models/adapters/vocabulary.h"

namespace snug {
namespace {

using Kind = AdaptedLayer::Kind;
using Module = AdapterBinder::Module;

// Writes each stage again, with the adapters' operations in it. Weights are copied before they are read here,
// since binding moves them.
class Rewriter {
 public:
  Rewriter(ModelDescription& model, const AdapterBase& base, std::span<const AdapterFiles> adapters)
      : model_(model), base_(base), order_(model, base) {
    if (!adapters[0].name.empty()) model.adapters.push_back({"", model.vocabulary_size});
    uint32_t first_file = base.file_count;
    for (const AdapterFiles& files : adapters) {
      binders_.emplace_back(files, static_cast<AdapterId>(model.adapters.size()), first_file, model.weights);
      model.adapters.push_back({files.name, model.vocabulary_size});
      first_file += static_cast<uint32_t>(files.checkpoint.files.size());
    }
  }

  void rewrite() && {
    read_vocabularies();
    for (std::vector<Graph>* const stages : {&model_.encoder_stages, &model_.stages}) {
      in_encoder_ = stages == &model_.encoder_stages;
      for (Graph& stage : *stages) stage = rewritten(stage, &stage == &model_.stages.back());
    }
    for (Mixture& mixture : model_.mixtures) adapt_experts(model_, mixture, binders_);
    for (const AdapterBinder& binder : binders_) binder.check_leftovers(model_, base_.is_gguf);
  }

 private:
  void read_vocabularies() {
    std::vector<WeightId> tables;
    for (const Operation& operation : model_.stages.front().operations()) {
      const auto* const lookup = std::get_if<Lookup>(&operation.action);
      if (lookup != nullptr && lookup->key == Lookup::Key::token) tables.push_back(lookup->table);
    }
    for (const Operation& operation : model_.stages.back().operations()) {
      const auto* const linear = std::get_if<Linear>(&operation.action);
      if (linear != nullptr && operation.output.width == model_.vocabulary_size) head_ = linear->weight;
    }
    table_ = new_table_ = tables.at(0);
    const bool is_tied =
        table_ == head_ || (!model_.has_encoder() && base_.config.flag("tie_word_embeddings", false));
    for (AdapterBinder& binder : binders_) {
      const uint32_t size = vocabularies_.emplace_back(binder, model_, model_.weights[table_], is_tied).size;
      model_.adapters[binder.id()].vocabulary_size = size;
      const bool routes_by_token = std::ranges::any_of(
          model_.mixtures, [](const Mixture& mixture) { return mixture.routing.table.has_value(); });
      if (size > model_.vocabulary_size && (tables.size() > 1 || routes_by_token)) {
        refuse(
            "{}: this adapter adds tokens, which snug does not support in a model with a table of them for "
            "each layer. Merge it with PEFT.",
            binder.config().config().path());
      }
    }
    if (!head_) return;
    new_head_ = *head_;
    if (model_.adapters.size() == 1 && !model_.has_encoder()) replace_vocabulary();
    model_.vocabulary_size = model_.weights[new_head_].outputs;
    for (const Adapter& adapter : model_.adapters)
      model_.vocabulary_size = std::max(model_.vocabulary_size, adapter.vocabulary_size);
  }

  // If every row has the one adapter, its embedding and head simply take the place of the base's.
  void replace_vocabulary() {
    AdaptedVocabulary& own = vocabularies_[0];
    const Weight table = model_.weights[table_];
    if (model_.weights[*head_].groups) return;
    const auto replace = [&](VocabularyLayer& layer, WeightId id, WeightRole role, bool is_still_used) {
      Weight weight =
          binders_[0].describe(layer.replacement, role, {layer.replaced_rows(), table.inputs}, table);
      layer.replacement = nullptr;
      if (is_still_used) return binders_[0].bind(std::move(weight));
      model_.weights[id] = std::move(weight);
      return id;
    };
    const bool is_one = table_ == head_;
    const bool stays_one = is_one && own.table.replacement == own.head.replacement;
    if (own.head.replacement != nullptr) {
      if (is_one) model_.weights[table_].role = WeightRole::table;
      new_head_ = replace(own.head, *head_, WeightRole::matrix, is_one && own.table.replacement == nullptr);
    }
    if (stays_one) own.table.replacement = nullptr;
    if (own.table.replacement != nullptr) new_table_ = replace(own.table, table_, WeightRole::table, is_one);
  }

  Graph rewritten(const Graph& stage, bool is_head) {
    graph_ = Graph(stage.input().width);
    std::vector<Value> values = {stage.input()};
    for (Operation operation : stage.operations()) {
      const bool keeps_width =
          !operation.inputs.empty() && operation.inputs[0].width == operation.output.width;
      for (Value& input : operation.inputs) input = values[input.id];
      // What follows the head's matrix is as wide as the logits now are.
      if (keeps_width) operation.output.width = operation.inputs[0].width;
      const auto* const linear = std::get_if<Linear>(&operation.action);
      values.push_back(
          is_head && linear != nullptr && linear->weight == head_
              ? adapt_head(*linear, operation.inputs[0])
              : std::visit([&](const auto& action) { return adapt(action, operation); }, operation.action));
    }
    if (is_head && head_) {
      AdaptedLayer mask{Kind::mask};
      for (AdapterId id = 0; id < model_.adapters.size(); ++id) {
        if (model_.vocabulary_of(id) < model_.vocabulary_size)
          mask.changes.push_back({id, model_.vocabulary_of(id)});
      }
      append(std::move(mask), {values.back()});
    }
    return std::move(graph_);
  }

  Value copy(const Operation& operation) {
    return graph_.append(operation.action, operation.inputs, operation.output.width);
  }

  // Nothing, if it has no changes and leaves the width as it is.
  Value append(AdaptedLayer layer, std::vector<Value> inputs, std::optional<uint32_t> width = std::nullopt) {
    const Value y = inputs[0];
    if (layer.changes.empty() && width.value_or(y.width) == y.width) return y;
    for (const Change& change : layer.changes) {
      if (change.low_rank) layer.highest_rank = std::max(layer.highest_rank, change.low_rank->rank);
      layer.most_tokens = std::max(layer.most_tokens, static_cast<uint32_t>(change.tokens.size()));
    }
    if (layer.kind == Kind::low_rank) layer.index = low_rank_layers_++;
    if (layer.kind == Kind::low_rank && layer.highest_rank == 0) inputs.resize(1);
    return graph_.append(Adapt{std::make_shared<const AdaptedLayer>(std::move(layer))}, std::move(inputs),
                         width.value_or(y.width));
  }

  WeightId add_ones(const Weight& base, uint32_t size, std::optional<AdapterId> adapter) {
    model_.weights.push_back({.name = base.name,
                              .role = WeightRole::vector,
                              .outputs = 1,
                              .inputs = size,
                              .in_encoder = base.in_encoder,
                              .encoding = &kF32,
                              .form = VectorForm::ones,
                              .adapter = adapter});
    return static_cast<WeightId>(model_.weights.size() - 1);
  }

  // `change` has its adapter and width, and any replacement and orders.
  void add_low_rank(AdapterBinder& binder, const Module& module, const Weight& base, Change change,
                    AdaptedLayer& layer) {
    change.low_rank = binder.bind_low_rank(module, change.width, base.inputs, base);
    if (change.low_rank) {
      if (binder.config().uses_dora() != (module.magnitudes != nullptr)) {
        binder.refuse_tensor(module.down,
                             "and 'use_dora' disagree on whether its layer has magnitudes. Use the "
                             "config that was saved with these weights.");
      }
      change.magnitudes = binder.bind_vector(module.magnitudes, change.width, base);
      change.low_rank_bias = binder.bind_vector(module.up_bias, change.width, base);
    }
    change.bias = binder.bind_vector(module.bias, change.width, base);
    if (change.magnitudes) change.gains = add_ones(base, change.width, binder.id());
    if (change.bias || change.low_rank_bias || (change.magnitudes && std::get<Linear>(layer.base).bias))
      change.shifts = add_ones(base, change.width, binder.id());
    if (change.low_rank || change.shifts) layer.changes.push_back(std::move(change));
  }

  Value adapt(const Linear& action, const Operation& operation) {
    const Weight base = model_.weights[action.weight];
    const std::string name = module_of(base);
    AdaptedLayer replaced{Kind::matrix, 0, action};
    AdaptedLayer added{Kind::low_rank, 0, action};
    for (AdapterBinder& binder : binders_) {
      const Module* const module = binder.find(name);
      // What is left unbound is refused later. GPT-2's matrices are saved the other way round.
      if (module == nullptr || order_.is_unknown(name)) continue;
      Change change{.adapter = binder.id(),
                    .width = base.outputs,
                    .inputs = order_.inputs_of(name, base.inputs),
                    .outputs = order_.outputs_of(name, base.outputs)};
      if (module->weight != nullptr && model_.architecture != "gpt2") {
        change.replacement = binder.bind_matrix(module->weight, base.outputs, base.inputs, base);
        replaced.changes.push_back(change);
      }
      add_low_rank(binder, *module, base, std::move(change), added);
    }
    const Value x = operation.inputs[0];
    return append(std::move(added), {append(std::move(replaced), {copy(operation), x}), x});
  }

  // False if the adapter has no rows of its own for the layer.
  static bool bind_rows(AdapterBinder& binder, const VocabularyLayer& own, const Weight& base,
                        WeightRole role, Change& change) {
    if (own.replacement != nullptr)
      change.replacement =
          binder.bind(binder.describe(own.replacement, role, {own.replaced_rows(), base.inputs}, base));
    if (own.token_rows != nullptr)
      change.token_rows =
          binder.bind(binder.describe(own.token_rows, role, {own.tokens.size(), base.inputs}, base));
    change.tokens = own.tokens;
    return change.replacement || change.token_rows;
  }

  Value adapt_head(Linear action, Value x) {
    action.weight = new_head_;
    const Weight base = model_.weights[new_head_];
    AdaptedLayer replaced{Kind::matrix, 0, action};
    AdaptedLayer added{Kind::low_rank, 0, action};
    for (size_t index = 0; index < binders_.size(); ++index) {
      AdapterBinder& binder = binders_[index];
      const VocabularyLayer& own = vocabularies_[index].head;
      Change change{binder.id(), vocabularies_[index].size};
      if (action.bias && change.width != base.outputs)
        refuse("{}: snug cannot resize a head that has a bias. Merge the adapter.",
               binder.config().config().path());
      if (bind_rows(binder, own, base, WeightRole::matrix, change)) replaced.changes.push_back(change);
      if (own.module == nullptr || (own.module->magnitudes != nullptr && change.token_rows)) continue;
      add_low_rank(binder, *own.module, base,
                   {.adapter = change.adapter, .width = change.width, .replacement = change.replacement},
                   added);
    }
    const Value y = graph_.append(action, {x}, base.outputs);
    return append(std::move(added), {append(std::move(replaced), {y, x}, model_.vocabulary_size), x});
  }

  Value adapt(Lookup action, const Operation& operation) {
    if (action.key != Lookup::Key::token || action.table != table_) return copy(operation);
    action.table = new_table_;
    const Weight base = model_.weights[new_table_];
    AdaptedLayer layer{Kind::table, 0, action};
    for (size_t index = 0; index < binders_.size(); ++index) {
      AdapterBinder& binder = binders_[index];
      const AdaptedVocabulary& vocabulary = vocabularies_[index];
      const VocabularyLayer& own = in_encoder_ ? vocabulary.encoder_table : vocabulary.table;
      Change change{binder.id(), base.inputs};
      if (own.module != nullptr && own.module->magnitudes != nullptr) {
        binder.refuse_tensor(own.module->magnitudes,
                             "is DoRA on an embedding, which snug does not support. Merge "
                             "the adapter with PEFT, or train it without that target.");
      }
      if (own.module != nullptr)
        change.low_rank = binder.bind_low_rank_table(*own.module, vocabulary.size, base.inputs, base);
      if (bind_rows(binder, own, base, WeightRole::table, change) || change.low_rank)
        layer.changes.push_back(std::move(change));
    }
    return append(std::move(layer), {graph_.append(action, {}, base.inputs)});
  }

  // The base's scale and bias move into the new operation, for the rows that have no others.
  Value adapt(const Norm& action, const Operation& operation) {
    const Weight base = model_.weights[action.scale];
    const std::string name = module_of(base);
    if (base.form == VectorForm::ones ||
        std::ranges::none_of(binders_, [&](const AdapterBinder& binder) { return binder.find(name); }))
      return copy(operation);
    AdaptedLayer layer{Kind::low_rank, 0, action};
    for (AdapterId id = 0; id < model_.adapters.size(); ++id)
      layer.changes.push_back(
          {.adapter = id, .width = operation.output.width, .gains = action.scale, .shifts = action.bias});
    for (AdapterBinder& binder : binders_) {
      const Module* const module = binder.find(name);
      if (module == nullptr) continue;
      Change& change = layer.changes[binder.id()];
      if (module->weight != nullptr) {
        change.gains = binder.bind_vector(module->weight, base.inputs, base);
        model_.weights[*change.gains].form = order_.form_of(name, base);
      }
      if (module->bias != nullptr) change.shifts = binder.bind_vector(module->bias, base.inputs, base);
    }
    const Norm plain{add_ones(base, base.inputs, std::nullopt), std::nullopt, action.epsilon, action.centred};
    return append(std::move(layer), {graph_.append(plain, operation.inputs, operation.output.width)});
  }

  Value adapt(const LinearByHead& action, const Operation& operation) {
    const Weight base = model_.weights[action.weight];
    AdaptedLayer layer{Kind::by_head, 0, action};
    for (AdapterBinder& binder : binders_) {
      const Module* const module = binder.find(module_of(base));
      if (module == nullptr) continue;
      // The matrix is multiplied by twice.
      const auto [known, is_new] = by_head_.try_emplace(module);
      if (is_new) known->second = binder.bind_low_rank(*module, base.outputs, base.inputs, base);
      if (known->second) layer.changes.push_back({binder.id(), operation.output.width, known->second});
    }
    return append(std::move(layer), {copy(operation), operation.inputs[0]});
  }

  template <typename Action>
  Value adapt(const Action& /*action*/, const Operation& operation) {
    return copy(operation);
  }

  ModelDescription& model_;
  const AdapterBase& base_;
  GgufOrder order_;
  std::vector<AdapterBinder> binders_;
  std::vector<AdaptedVocabulary> vocabularies_;  // As those.
  std::map<const Module*, std::optional<LowRank>> by_head_;
  // The base's, and what takes their place.
  WeightId table_ = 0;
  std::optional<WeightId> head_;
  WeightId new_table_ = 0;
  WeightId new_head_ = 0;
  uint32_t low_rank_layers_ = 0;

  // The stage under way.
  Graph graph_;
  bool in_encoder_ = false;
};

}  // namespace

void add_adapters(ModelDescription& model, const AdapterBase& base, std::span<const AdapterFiles> adapters) {
  if (!adapters.empty()) Rewriter(model, base, adapters).rewrite();
}

}  // namespace snug
