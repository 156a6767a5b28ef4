#pragma once

#include <memory>
#include <vector>

#include "chat/grammar/matcher.h"
#include "chat/markers.h"
#include "engine/sampling/constraint.h"

namespace snug {

// Makes grammars into constraints on one model's tokens. They share its tables, so it must outlive their
// use. Borrows its arguments.
class GrammarEnforcer {
 public:
  // Each further thread that uses its constraints takes grammar::Matcher::kBytes more.
  static uint64_t most_bytes(uint32_t vocabulary_size);

  // Sorts the vocabulary, which takes a moment. Refuses one that cannot spell JSON.
  GrammarEnforcer(const Tokenizer& tokenizer, const Markers& markers, uint32_t vocabulary_size);

  // `end_tokens` are allowed only where the grammar may end.
  std::unique_ptr<Constraint> begin(std::shared_ptr<const grammar::Grammar> grammar,
                                    std::vector<TokenId> end_tokens);

 private:
  class Progress;

  // As marked text. Empty for a token that no grammar allows.
  [[nodiscard]] std::string spell(TokenId token) const;

  const Tokenizer& tokenizer_;
  const Markers& markers_;
  uint32_t vocabulary_size_;
  grammar::TokenIndex tokens_;
};

}  // namespace snug
