#pragma once

#include <algorithm>
#include <functional>

#include "graph/description.h"

// The sizes that plans start from where the user gives none.
namespace snug {

// A chat's context, and what a server sets aside for each sequence, however much room there is.
inline constexpr uint32_t kUsualContext = 4096;
inline constexpr uint32_t kShortContext = 512;  // No budget shrinks a default context below it.
inline constexpr uint32_t kScoredRows = 32;     // Of a prompt in one pass, at least.
inline constexpr uint32_t kMostPoolTokens = 1U << 24;

inline uint32_t longest_usual_context(const ModelDescription& model) {
  constexpr uint32_t kOfEncoder = 2048;  // Its scratch holds a whole prompt.
  return model.has_encoder() ? std::min(kOfEncoder, model.context_limit) : model.context_limit;
}

// To within a thirty-second. `least` if none suits.
inline uint32_t largest_that(uint32_t least, uint32_t most, const std::function<bool(uint32_t)>& suits) {
  if (most <= least) return least;
  if (suits(most)) return most;
  while (most - least > std::max(1U, least / 32)) {
    const uint32_t middle = least + (most - least) / 2;
    (suits(middle) ? least : most) = middle;
  }
  return least;
}

}  // namespace snug
