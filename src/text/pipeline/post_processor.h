#pragma once

#include <cstddef>
#include <vector>

#include "base/token.h"
#include "text/loading/settings.h"

namespace snug {

// The special tokens that go around a single text.
struct Surround {
  static constexpr size_t kMostIds = 64;

  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

// Refuses ids from `id_limit` on.
Surround read_post_processor(const Settings& description, size_t id_limit);

}  // namespace snug
