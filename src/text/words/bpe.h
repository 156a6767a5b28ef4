#pragma once

#include <memory>

#include "text/loading/settings.h"
#include "text/words/merge_rules.h"
#include "text/words/word_model.h"

namespace snug {

// Byte-pair encoding: starts from characters, and merges the best-ranked pair, leftmost first, until none
// is left. A word of n characters takes time in n log n, and under five bytes a character beside the ids.
class Bpe : public WordModel {
 public:
  Bpe(const Settings& model, const Vocabulary& vocabulary, std::unique_ptr<const MergeRules> rules);
  void encode(std::string_view word, Workspace& workspace, ScratchNumbers& ids) const override;

 private:
  void append_characters(std::string_view word, ScratchNumbers& ids) const;

  const Vocabulary& vocabulary_;
  std::unique_ptr<const MergeRules> rules_;
  UnknownText unknown_;
  bool drops_unknown_;
  bool fuses_unknown_;
  bool prefers_whole_words_;
};

}  // namespace snug
