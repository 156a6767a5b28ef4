#pragma once

#include <cstddef>

#include "backend/cpu/kernels.h"

// The kernel path for Intel's Advanced Matrix Extensions. It differs from the AVX-512 paths only for bf16
// weights. The instruction rounds in its own way, so every such product uses it, even for one token.
namespace snug::cpu {

// One pass along the inputs multiplies this many strips by up to this many tokens.
inline constexpr size_t kAmxPassStrips = 2;
inline constexpr size_t kAmxPassTokens = 32;

// Rows of memory that a thread will soon read.
struct Upcoming {
  const std::byte* first_row = nullptr;
  size_t stride_bytes = 0;
  size_t rows = 0;
  size_t row_bytes = 0;
};

struct AmxKernels {
  // bf16's product, which prefetches these two at an even pace, and ignores its own `ahead`.
  void (*multiply)(const Product& product, const Upcoming& first, const Upcoming& second);
};

// The rest exists only on x86-64.
Kernels amx_kernels();

// Whether the processor has AMX for bf16, and the operating system saves its registers.
bool has_amx();
// Asks Linux to let every thread of this process use it. False if that is refused.
bool request_amx();
// Whether some small bf16 products are right, and have the same bits for one token and for packed weights.
bool passes_self_test(const Kernels& kernels);

// Tests set this before the paths are detected, if they trap the instructions and emulate them.
extern bool is_amx_emulated;

}  // namespace snug::cpu
