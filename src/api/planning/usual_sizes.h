#pragma once

#include <algorithm>

#include "graph/description.h"

// The sizes that plans start from where the user gives none.
namespace snug {

// A chat's context, and what a server sets aside for each sequence, however much room there is.
inline constexpr uint32_t kUsualContext = 4096;
inline constexpr uint32_t kShortContext = 512;  // No budget shrinks a default context below it.
inline constexpr uint32_t kScoredRows = 32;     // Of a prompt in one pass, at least.

inline uint32_t longest_usual_context(const ModelDescription& model) {
  constexpr uint32_t kOfEncoder = 2048;  // Its scratch holds a whole prompt.
  return model.has_encoder() ? std::min(kOfEncoder, model.context_limit) : model.context_limit;
}

}  // namespace snug
