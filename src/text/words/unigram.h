#pragma once

#include <vector>

#include "text/loading/settings.h"
#include "text/words/word_model.h"

namespace snug {

// Cuts a word into the tokens whose scores have the highest sum. Takes four bytes for each byte of the word.
class Unigram : public WordModel {
 public:
  // A score for each id.
  Unigram(const Settings& model, const Vocabulary& vocabulary, std::vector<double> scores);
  void encode(std::string_view word, Workspace& workspace, ScratchNumbers& ids) const override;

 private:
  // Leaves in per_symbol, for each prefix of the word, the last token of its best cutting.
  void search(std::string_view word, Workspace& workspace) const;

  const Vocabulary& vocabulary_;
  std::vector<double> scores_;
  TokenId unknown_id_;
  UnknownText unknown_;
  double unknown_score_ = 0;
};

}  // namespace snug
