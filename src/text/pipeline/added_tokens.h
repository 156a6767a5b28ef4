#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "text/loading/settings.h"
#include "text/pipeline/normalizer.h"
#include "text/words/vocabulary.h"

namespace snug {

// An added token as a file declares it.
struct AddedToken {
  // Of two declarations of one token, the higher sets the flags; of equals, the later.
  enum class Authority : uint8_t { id_only, named_special, full_entry };

  // From an object with "content" and the flags.
  static AddedToken from(const Settings& entry, bool special_by_default);

  std::string_view content;
  uint32_t stated_id = kNoToken;
  bool special = true;  // Left out of decoded text.
  bool normalized = false;
  bool single_word = false;
  bool strips_left = false;
  bool strips_right = false;
  Authority authority = Authority::full_entry;
};

using AddedTokenVisitor = std::function<void(const AddedToken&)>;

struct AddedTokensSize {
  void count(const AddedToken& token, const Normalizer& normalizer, Workspace& workspace);

  VocabularySize contents;
  uint64_t pattern_bytes = 0;
};

// The tokens that are cut out of the text before the model sees it.
class AddedTokens {
 public:
  // `id` is kNoToken for the text between added tokens.
  using PartVisitor = std::function<void(Piece part, TokenId id)>;
  struct Decoded {
    std::string_view text;
    bool special;
  };

  static uint64_t memory_bytes(const AddedTokensSize& size);

  AddedTokens() = default;
  AddedTokens(const AddedTokensSize& size, const std::string& place);

  // Call add() for each token, then finish() once.
  void add(const AddedToken& token);
  [[nodiscard]] bool contains(std::string_view content) const { return contents_.find(content) != kNoToken; }
  // Tokens that the vocabulary lacks are numbered from its end, in the order of their stated ids.
  void finish(const Vocabulary& vocabulary, const Normalizer& normalizer, Workspace& workspace);

  // Cuts at the tokens whose `normalized` flag is this one: the leftmost first, and of those the longest.
  void for_each_part(Piece piece, bool normalized, const PartVisitor& visit) const;
  [[nodiscard]] TokenId find(std::string_view content) const;
  [[nodiscard]] std::optional<Decoded> decode(TokenId id) const;
  // The highest id, plus one.
  [[nodiscard]] size_t id_limit() const;

 private:
  struct Entry {
    AddedToken token;  // After finish(), its content is the pattern to look for.
    TokenId id = kNoToken;
  };
  using Index = std::vector<uint32_t>;

  void number_tokens(const Vocabulary& vocabulary);
  [[nodiscard]] const Entry* longest_match(const Index& by_pattern, std::string_view text) const;

  Vocabulary contents_;  // Its ids are places in entries_.
  std::vector<Entry> entries_;
  std::vector<char> normalized_patterns_;
  Index by_id_;
  std::array<Index, 2> by_pattern_;  // For tokens that are not normalised, and for those that are.
  std::array<bool, 256> may_start_{};
};

}  // namespace snug
