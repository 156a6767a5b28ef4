#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/words/vocabulary.h"

namespace snug {

inline constexpr uint32_t kNoRank = ~uint32_t{0};
inline constexpr uint64_t kMostMerges = (uint64_t{1} << (64 - 2 * kTokenIdBits)) - 1;

struct Merge {
  uint32_t rank = kNoRank;  // The lowest goes first; kNoRank if the two do not merge.
  TokenId result = kNoToken;
};

// Says which neighbouring tokens merge. It borrows a vocabulary, which must outlive it.
class MergeRules {
 public:
  virtual ~MergeRules() = default;
  [[nodiscard]] virtual Merge find(TokenId left, TokenId right) const = 0;
};

// Pairs, ranked by their order in a list.
class ListedMerges : public MergeRules {
 public:
  static uint64_t memory_bytes(uint64_t merges);

  ListedMerges(const Vocabulary& vocabulary, uint64_t merges);
  // False unless both parts, and the two joined, are in the vocabulary.
  [[nodiscard]] bool add(std::string_view left, std::string_view right);
  [[nodiscard]] Merge find(TokenId left, TokenId right) const override;

 private:
  [[nodiscard]] size_t slot_of(uint64_t pair) const;

  const Vocabulary& vocabulary_;
  std::vector<uint64_t> slots_;   // From the high bits down: rank, left, right.
  std::vector<TokenId> results_;  // By rank.
  TableHash empty_hash_;
};

// SentencePiece's way: any two tokens that spell a third merge, the best score first. NaN never merges.
class ScoredMerges : public MergeRules {
 public:
  ScoredMerges(const Vocabulary& vocabulary, std::vector<double> scores)
      : vocabulary_(vocabulary), scores_(std::move(scores)) {}
  [[nodiscard]] Merge find(TokenId left, TokenId right) const override;

 private:
  const Vocabulary& vocabulary_;
  std::vector<double> scores_;
};

}  // namespace snug
