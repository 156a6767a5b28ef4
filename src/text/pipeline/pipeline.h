#pragma once

#include <memory>
#include <optional>

#include "text/pipeline/added_tokens.h"
#include "text/pipeline/decoder.h"
#include "text/pipeline/normalizer.h"
#include "text/pipeline/post_processor.h"
#include "text/pipeline/pre_tokenizer.h"
#include "text/words/vocabulary.h"
#include "text/words/word_model.h"

namespace snug {

// A loaded tokenizer's parts. It must stay where it is, because the model points at the vocabulary.
struct Pipeline {
  AddedTokens added_tokens;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Vocabulary vocabulary;
  std::unique_ptr<const WordModel> model;
  Surround surround;
  Decoder decoder;

  size_t id_limit = 0;
  size_t longest_token_bytes = 0;
  std::optional<TokenId> eos_token;
};

}  // namespace snug
