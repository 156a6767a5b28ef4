#include "text/words/word_model.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "text/words/byte_alphabet.h"

namespace snug {

UnknownText::UnknownText(const Vocabulary& vocabulary, TokenId unknown_id, bool byte_fallback)
    : vocabulary_(vocabulary), unknown_id_(unknown_id) {
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    byte_ids_[byte] = byte_fallback ? vocabulary.find(fallback_token(static_cast<char>(byte))) : kNoToken;
  }
}

bool UnknownText::append_bytes(std::string_view text, ScratchNumbers& ids) const {
  const auto id_of = [&](char byte) { return byte_ids_[static_cast<uint8_t>(byte)]; };
  if (std::any_of(text.begin(), text.end(), [&](char byte) { return id_of(byte) == kNoToken; })) return false;
  for (const char byte : text) ids.push_back(id_of(byte));
  return true;
}

TokenId UnknownText::id_for(std::string_view text) const {
  if (unknown_id_ == kNoToken) {
    refuse("{}: the vocabulary has no token for '{}', and none for unknown text. Leave it out of the text.",
           vocabulary_.place(), printable(text));
  }
  return unknown_id_;
}

}  // namespace snug
