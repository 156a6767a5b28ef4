#include "text/words/word_piece.h"

#include <algorithm>

namespace snug {
namespace {

// The search is cubic in the shorter of a word and the longest token.
constexpr size_t kMostWordPieceBytes = 1024;

}  // namespace

WordPiece::WordPiece(const Settings& model, const Vocabulary& vocabulary)
    : vocabulary_(vocabulary),
      prefix_(model.word("continuing_subword_prefix")),
      most_characters_(model.count("max_input_chars_per_word")),
      unknown_(vocabulary, vocabulary.find(model.word("unk_token")), false) {
  model.allow_only({"unk_token", "continuing_subword_prefix", "max_input_chars_per_word"});
  if (std::min(vocabulary.longest_bytes(), most_characters_) > kMostWordPieceBytes)
    model.refuse_unsupported("a WordPiece token of more than 1024 bytes");
}

void WordPiece::encode(std::string_view word, Workspace& /*workspace*/, ScratchNumbers& ids) const {
  const size_t before = ids.size();
  std::string_view rest = word;
  for (bool can_cut = count_characters(word) <= most_characters_; can_cut && !rest.empty();) {
    const std::string_view prefix = ids.size() > before ? prefix_ : std::string_view();
    can_cut = false;
    for (size_t bytes = std::min(rest.size(), vocabulary_.longest_bytes()); bytes > 0 && !can_cut; --bytes) {
      const TokenId id = vocabulary_.find(prefix, rest.substr(0, bytes));
      if (id == kNoToken) continue;
      ids.push_back(id);
      rest.remove_prefix(bytes);
      can_cut = true;
    }
  }
  if (rest.empty()) return;
  ids.resize(before);
  ids.push_back(unknown_.id_for(word));
}

}  // namespace snug
