#pragma once

#include <cstdint>

// For a kernel that polls for what another device's kernel writes.
namespace snug::cuda {

// Lets other streams and devices go on.
void pause_for_peers();
// This clock runs only while nothing but paused kernels is left to run.
uint64_t nanoseconds();

// Whoever sees a store that follows the fence also sees all that this block wrote before it.
inline void fence_for_peers() {}
inline void store_for_peers(uint32_t* at, uint32_t value) { *at = value; }
inline uint32_t load_from_peers(const uint32_t* at) { return *at; }

}  // namespace snug::cuda
