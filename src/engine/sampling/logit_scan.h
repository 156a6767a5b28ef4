#pragma once

#include <span>

// The sampler's passes over a whole vocabulary. They use vectors, since a GPU waits for them at each token,
// and are the same on every kernel path.
namespace snug {

// Passes NaN over. Minus infinity if there is nothing else.
float highest_of(std::span<const float> logits);

// The sum of e^((logit - highest) / temperature). NaN if any logit is.
double total_weight(std::span<const float> logits, float highest, double temperature = 1);

}  // namespace snug
