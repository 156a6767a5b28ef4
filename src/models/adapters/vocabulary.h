#pragma once

#include "models/adapters/adapter_binder.h"

namespace snug {

// What an adapter does to one of the two ends of a model: a table of tokens, or the head.
struct VocabularyLayer {
  const AdapterBinder::Module* module = nullptr;  // For its low-rank matrices. May be null.
  AdapterBinder::Tensor replacement = nullptr;
  AdapterBinder::Tensor token_rows = nullptr;
  std::vector<TokenId> tokens;

  [[nodiscard]] uint32_t replaced_rows() const { return static_cast<uint32_t>(replacement->second.shape[0]); }
};

// Both ends, which may be tied, and may have been resized for added tokens.
struct AdaptedVocabulary {
  // `table` is the base's. Refuses an adapter that has tokens for which it lacks rows.
  AdaptedVocabulary(AdapterBinder& binder, const ModelDescription& model, const Weight& table, bool is_tied);

  VocabularyLayer encoder_table;
  VocabularyLayer table;
  VocabularyLayer head;
  uint32_t size = 0;
};

}  // namespace snug
