#pragma once

#include "backend/cuda/nvidia/primitives.h"

// For a kernel that waits for other GPUs. emulator/peer_primitives.h models each, and says what it does.
namespace snug::cuda {

SNUG_DEVICE void pause_for_peers() { __nanosleep(32); }

SNUG_DEVICE uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

SNUG_DEVICE void fence_for_peers() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

SNUG_DEVICE void store_for_peers(uint32_t* at, uint32_t value) {
  asm volatile("st.relaxed.sys.u32 [%0], %1;" ::"l"(at), "r"(value) : "memory");
}

SNUG_DEVICE uint32_t load_from_peers(const uint32_t* at) {
  uint32_t value;
  asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(value) : "l"(at) : "memory");
  return value;
}

}  // namespace snug::cuda
