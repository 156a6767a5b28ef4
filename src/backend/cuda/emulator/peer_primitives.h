#pragma once

#include <cstdint>

// For a kernel that polls for what another device's kernel writes.
namespace snug::cuda {

// Lets other streams and devices go on.
void pause_for_peers();
// This clock runs only while nothing but paused kernels is left to run.
uint64_t nanoseconds();

}  // namespace snug::cuda
