#include "models/adapters/vocabulary.h"

#include "base/error.h"

namespace snug {
namespace {

using Module = AdapterBinder::Module;

VocabularyLayer read_layer(const AdapterBinder& binder, std::initializer_list<std::string_view> names) {
  VocabularyLayer layer;
  for (const std::string_view name : names)
    layer.module = layer.module != nullptr ? layer.module : binder.find(name);
  if (layer.module == nullptr) return layer;
  layer.replacement = layer.module->weight;
  layer.token_rows = layer.module->token_rows;
  if (layer.replacement != nullptr) {
    const std::vector<uint64_t>& shape = layer.replacement->second.shape;
    if (shape.size() != 2 || shape[0] == 0 || shape[0] > Config::kMostSize)
      binder.refuse_tensor(layer.replacement, "has a shape that no vocabulary has. Get the adapter again.");
  }
  if (layer.token_rows == nullptr) return layer;
  layer.tokens = binder.config().trained_tokens(layer.module->name);
  if (layer.tokens.empty()) {
    binder.refuse_tensor(layer.token_rows,
                         "is for tokens that 'trainable_token_indices' does not list. Use the "
                         "config that was saved with these weights.");
  }
  return layer;
}

// Whether its matrix goes into the model's own parameter, and so into all that is tied to that.
bool shares_matrix(const AdapterBinder& binder, const VocabularyLayer& layer) {
  return layer.replacement != nullptr && !binder.config().copies(layer.module->name);
}

// The tokens from 0 on that it has rows for.
uint32_t known_tokens(const VocabularyLayer& layer, uint32_t base_size) {
  uint32_t count = layer.replacement != nullptr ? layer.replaced_rows() : base_size;
  const std::set<TokenId> tokens(layer.tokens.begin(), layer.tokens.end());
  while (tokens.contains(count)) ++count;
  return count;
}

}  // namespace

AdaptedVocabulary::AdaptedVocabulary(AdapterBinder& binder, const ModelDescription& model,
                                     const Weight& base_table, bool is_tied)
    : head(read_layer(binder, {"lm_head", "embed_out"})) {
  const std::string own_name = module_of(base_table);
  const bool is_under_head = own_name == "lm_head" || own_name == "embed_out";
  VocabularyLayer source =
      read_layer(binder, {"shared", "embed_tokens", "wte", "word_embeddings", "embed_in", "embeddings",
                          "embedding", is_under_head ? "shared" : std::string_view(own_name)});
  if (model.has_encoder()) {
    // T5 never calls the module that its two tables are tied to, so a low-rank product there does nothing.
    for (const auto part : {&Module::down, &Module::up, &Module::magnitudes}) {
      if (source.module != nullptr) binder.pass_over(source.module->*part);
    }
    encoder_table = read_layer(binder, {"encoder.embed_tokens"});
    table = read_layer(binder, {"decoder.embed_tokens"});
  } else {
    table = source;
  }
  std::vector<VocabularyLayer*> tied = {&table};
  if (model.has_encoder()) tied.push_back(&encoder_table);
  if (is_tied) tied.push_back(&head);
  const AdapterBinder::Tensor shared = shares_matrix(binder, source)            ? source.replacement
                                       : is_tied && shares_matrix(binder, head) ? head.replacement
                                                                                : nullptr;
  binder.pass_over(source.replacement);
  for (VocabularyLayer* const layer : tied) {
    if (shared != nullptr && (layer->replacement == nullptr || shares_matrix(binder, *layer))) {
      binder.pass_over(layer->replacement);
      layer->replacement = shared;
    }
    if (layer->token_rows != nullptr) continue;
    layer->token_rows = source.token_rows;
    layer->tokens = source.tokens;
  }

  const uint32_t base_size = model.vocabulary_size;
  size = known_tokens(table.replacement == nullptr && head.replacement != nullptr ? head : table, base_size);
  for (const VocabularyLayer* const layer : {&table, &head, model.has_encoder() ? &encoder_table : &table}) {
    const bool has_more = (layer->replacement != nullptr && layer->replaced_rows() > size) ||
                          (!layer->tokens.empty() && std::ranges::max(layer->tokens) >= size);
    if (!has_more && known_tokens(*layer, base_size) >= size) continue;
    refuse(
        "{}: this adapter adds tokens to the model's {}, but lacks rows of the embedding or the head for "
        "some. "
        "Save it again with both in modules_to_save.",
        binder.config().config().path(), base_size);
  }
}

}  // namespace snug
