#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "text/pipeline/workspace.h"
#include "text/words/vocabulary.h"

namespace snug {

// Turns one word into tokens. It borrows a vocabulary, which must outlive it.
class WordModel {
 public:
  virtual ~WordModel() = default;
  // Appends to `ids`. The word is valid UTF-8, and not empty.
  virtual void encode(std::string_view word, Workspace& workspace, ScratchNumbers& ids) const = 0;
};

// What becomes of text for which the vocabulary has no token.
class UnknownText {
 public:
  UnknownText(const Vocabulary& vocabulary, TokenId unknown_id, bool byte_fallback);

  // Appends a token for each byte, if the vocabulary has them all and fallback is on.
  bool append_bytes(std::string_view text, ScratchNumbers& ids) const;
  // Refuses where the vocabulary has no unknown token.
  [[nodiscard]] TokenId id_for(std::string_view text) const;

 private:
  const Vocabulary& vocabulary_;
  TokenId unknown_id_;
  std::array<TokenId, 256> byte_ids_{};
};

}  // namespace snug
