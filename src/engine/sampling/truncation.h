#pragma once

#include <span>

#include "backend/query.h"
#include "engine/sampling/token_rules.h"

// Which tokens sampling may draw. The temperature is above 0, and `spare` has a float for each token.
namespace snug {

// The lowest logit that top-k, top-p and min-p let through.
float find_cutoff(std::span<const float> logits, float highest, const Sampling& sampling,
                  std::span<float> spare);

// Gives minus infinity to the tokens that those, or the rules, leave out. At least `least_kept` stay.
void truncate(std::span<float> logits, const Sampling& sampling, const TokenRules& rules, size_t least_kept,
              std::span<float> spare);

}  // namespace snug
