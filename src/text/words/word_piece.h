#pragma once

#include <string>

#include "text/loading/settings.h"
#include "text/words/word_model.h"

namespace snug {

// BERT's: takes the longest token that fits, again and again. A word that cannot be cut is one unknown token.
class WordPiece : public WordModel {
 public:
  WordPiece(const Settings& model, const Vocabulary& vocabulary);
  void encode(std::string_view word, Workspace& workspace, ScratchNumbers& ids) const override;

 private:
  const Vocabulary& vocabulary_;
  std::string prefix_;  // Of every token but a word's first.
  size_t most_characters_;
  UnknownText unknown_;
};

}  // namespace snug
