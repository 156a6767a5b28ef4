#pragma once

#include <cmath>

// For the few numbers in a row that are not worth a kernel.
namespace snug::cpu {

inline float logistic(float x) { return 1 / (1 + std::exp(-x)); }
inline float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

}  // namespace snug::cpu
