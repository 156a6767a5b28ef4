#pragma once

#include <algorithm>
#include <array>

#include "backend/cpu/kernels.h"

namespace snug::cpu {

// Kernels::activate, with the action's limit. `factors` may be null only if there is no limit.
inline void activate_within(const Kernels& kernels, const Activate& action, const float* x,
                            const float* factors, size_t width, float* out) {
  if (action.limit == 0) return kernels.activate(action.function, x, factors, width, out);
  constexpr size_t kRun = 256;
  std::array<float, kRun> limited{};
  for (size_t first = 0; first < width; first += kRun) {
    const size_t count = std::min(kRun, width - first);
    for (size_t i = 0; i < count; ++i) {
      limited[i] = std::clamp(factors[first + i], -action.limit, action.limit);
      out[first + i] = std::min(x[first + i], action.limit);
    }
    kernels.activate(action.function, out + first, limited.data(), count, out + first);
  }
}

}  // namespace snug::cpu
