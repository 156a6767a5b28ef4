#pragma once

#include <array>
#include <span>
#include <vector>

#include "backend/query.h"

namespace snug {

// Indexes one job's tokens, so that no step has to read them all. The `tokens` of each call must begin with
// those of the calls since clear(). Only the constructor allocates.
class History {
 public:
  History(uint32_t most_tokens, uint32_t vocabulary_size);

  void clear();
  // Forgets all but the first `count` of the tokens that it was given, which include the whole prompt.
  void roll_back_to(size_t count, std::span<const TokenId> tokens, size_t answer_start);

  // For Steering. Valid until the next call.
  std::span<const TokenCount> count(std::span<const TokenId> tokens, size_t answer_start);

  // Calls `visit` with each earlier position of the last token, latest first, until it returns false.
  template <typename Visit>
  void for_each_repeat(std::span<const TokenId> tokens, const Visit& visit) {
    link(tokens);
    for (uint32_t position = earlier_[tokens.size() - 1]; position != kNone; position = earlier_[position]) {
      if (tokens[position] == tokens.back() && !visit(position)) return;
    }
  }

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  void link(std::span<const TokenId> tokens);

  std::vector<TokenCount> counts_;  // Sorted by token.
  size_t counted_tokens_ = 0;
  // Hash chains: the latest position in each bucket and, for each position, the one before it.
  std::array<uint32_t, 1000> latest_{};
  std::vector<uint32_t> earlier_;
};

}  // namespace snug
