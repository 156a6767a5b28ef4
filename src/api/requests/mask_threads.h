#pragma once

#include <algorithm>
#include <cstdint>

namespace snug {

// The most threads, the engine's included, that work out a server's grammar masks while a GPU runs a pass. A
// mask can take a few hundred microseconds, so one thread keeps up with only a few sequences.
constexpr uint32_t most_mask_threads(uint32_t concurrency) {
  return concurrency <= 16 ? 1 : std::min(concurrency / 8, 8U);
}

}  // namespace snug
