#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "base/token.h"
#include "text/loading/settings.h"

namespace snug {

// The special tokens that go around two texts.
struct PairSurround {
  std::vector<TokenId> before;
  std::vector<TokenId> between;
  std::vector<TokenId> after;
  // How many of `between` have the token type 0, all that follows having 1. Empty if nothing has.
  std::optional<size_t> untyped_between = 0;
};

// Those that go around a single text.
struct Surround {
  static constexpr size_t kMostIds = 64;

  std::vector<TokenId> before;
  std::vector<TokenId> after;
  std::optional<PairSurround> pair = PairSurround();  // Empty if pairs have a form that snug lacks.
};

// Refuses ids from `id_limit` on.
Surround read_post_processor(const Settings& description, size_t id_limit);

}  // namespace snug
