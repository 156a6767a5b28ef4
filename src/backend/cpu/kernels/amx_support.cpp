// Whether the amx path may be used. This file is compiled for any x86-64 processor.

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "backend/cpu/amx.h"
#include "backend/cpu/packed_run.h"

namespace snug::cpu {
namespace {

using cpu_costs::kStepBytes;
using cpu_costs::kStripRows;

// Every size leaves a part of a tile over.
constexpr size_t kStrips = 3;
constexpr size_t kOutputs = kStrips * kStripRows;
constexpr size_t kInputs = 72;
constexpr size_t kTokens = 35;
constexpr size_t kStripBytes = kInputs / 2 * kStepBytes;
constexpr size_t kPaddedInputs = 80;

// Multiples of 1/4 from -8 to 8, so that sums of their products are exact in any order.
float exact_number(size_t row, size_t input) {
  return static_cast<float>((row * 37 + input * 11 + row * input) % 65) / 4 - 8;
}

class SelfTest {
 public:
  explicit SelfTest(const Kernels& kernels) : kernels_(kernels) {
    uint16_t rows[kStripRows][kInputs];
    for (size_t strip = 0; strip < kStrips; ++strip) {
      for (size_t i = 0; i < kStripRows * kInputs; ++i)
        rows[i / kInputs][i % kInputs] =
            round_to_bf16(exact_number(strip * kStripRows + i / kInputs, i % kInputs));
      kernels.bf16.pack_output_major(
          {reinterpret_cast<std::byte*>(rows), sizeof(rows[0]), kStripRows, kInputs}, plain_[strip], 0);
      kernels.packed.encode(plain_[strip], kInputs, packed_[strip], spill_[strip]);
      reinterpret_cast<RunHeader*>(packed_[strip])->spill = spill_[strip];
    }
  }

  bool gives_exact_sums() {
    stage([](size_t /*input*/) { return 1.0F; });
    kernels_.bf16.multiply(product(0, kTokens, together_));
    // The first and last of each tile of tokens.
    for (const size_t token : {0, 15, 16, 31, 32, 34}) {
      for (size_t output = 0; output < kOutputs; ++output) {
        float sum = 0;
        for (size_t input = 0; input < kInputs; ++input)
          sum += exact_number(output, input) * exact_number(kOutputs + token, input);
        if (together_[token][output] != sum) return false;
      }
    }
    return true;
  }

  // The inputs differ so much in size that every sum is rounded.
  bool rounds_alike() {
    stage([](size_t input) { return 0.7F / static_cast<float>(1U << input % 23); });
    kernels_.bf16.multiply(product(0, kTokens, together_));
    for (const size_t token : {0, 17, 34}) {
      kernels_.bf16.multiply(product(token, 1, alone_));
      if (!std::ranges::equal(alone_[0], together_[token])) return false;
      std::ranges::fill(alone_[0], 0.0F);
      Product packed = product(token, 1, alone_);
      packed.strips = packed_[0];
      kernels_.packed.multiply(packed, spare_);
      if (!std::ranges::equal(alone_[0], together_[token])) return false;
    }
    return true;
  }

 private:
  void stage(float (*scale_of)(size_t input)) {
    for (size_t token = 0; token < kTokens; ++token) {
      float x[kPaddedInputs] = {};
      for (size_t input = 0; input < kInputs; ++input)
        x[input] = exact_number(kOutputs + token, input) * scale_of(input);
      kernels_.bf16.stage(x, kInputs, staged_[token]);
    }
  }

  Product product(size_t first_token, size_t tokens, float (*out)[kOutputs]) const {
    return {plain_[0],          kStripBytes, kStrips, kInputs / 2, staged_[first_token],
            sizeof(staged_[0]), tokens,      out[0],  kOutputs,    false};
  }

  alignas(kStepBytes) std::byte plain_[kStrips][kStripBytes];
  std::byte packed_[kStrips][kStripBytes];
  std::byte spill_[kStrips][kStripBytes / 4];
  std::byte spare_[4 * kPlainUnitBytes];
  std::byte staged_[kTokens][kPaddedInputs * sizeof(float)];
  float together_[kTokens][kOutputs];
  float alone_[1][kOutputs];
  const Kernels& kernels_;
};

}  // namespace

bool is_amx_emulated = false;

bool has_amx() {
  constexpr uint32_t kBf16AndTiles = 1U << 22 | 1U << 24;
  constexpr uint32_t kTileState = 1U << 17 | 1U << 18;
  uint32_t eax = 0;
  uint32_t ebx = 0;
  uint32_t ecx = 0;
  uint32_t edx = 0;
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) == 0 || (ecx & bit_OSXSAVE) == 0) return false;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0 || (edx & kBf16AndTiles) != kBf16AndTiles)
    return false;
  __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
  return (eax & kTileState) == kTileState;
}

// Linux refuses before 5.16, and if a thread has an alternate signal stack too small for the tiles. snug sets
// none: its handlers run on the threads' own stacks, which have room.
bool request_amx() {
  constexpr long kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack.
  constexpr long kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

bool passes_self_test(const Kernels& kernels) {
  const auto test = std::make_unique<SelfTest>(kernels);
  return test->gives_exact_sums() && test->rounds_alike();
}

}  // namespace snug::cpu
