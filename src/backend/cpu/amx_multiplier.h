#pragma once

#include "backend/cpu/amx.h"
#include "backend/cpu/multipliers.h"
#include "backend/cpu/sharing.h"

namespace snug::cpu {

// A multiplier for bf16 weights and many tokens on the amx path. It gives FloatMultiplier's bits, but that
// one's blocks would leave AMX waiting for the last-level cache.
class AmxMultiplier {
 public:
  // Half of AMX's peak is taken as its rate, beside about 5 bytes a cycle from beyond the L2 cache.
  static constexpr ShareRules kRules{.most_strips = 16,
                                     .group_strips = kAmxPassStrips,
                                     .most_tokens = 256,
                                     .least_tokens = kAmxPassTokens,
                                     .token_unit = kAmxPassTokens,
                                     .input_cost_strips = 4,
                                     .weight_cost_tokens = 64};

  static bool suits(const Kernels& kernels, const Weight& weight, size_t tokens) {
    return kernels.amx != nullptr && weight.encoding == &kBf16 && !weight.input_major &&
           tokens > kAmxPassTokens;
  }

  AmxMultiplier(const Kernels& kernels, const Weight& weight) : kernels_(kernels), weight_(weight) {}

  void stage(const float* x, std::byte* staged) const { kernels_.bf16.stage(x, weight_.inputs, staged); }
  void multiply(const Share& share) const;

 private:
  // Each is empty beyond the last block of inputs.
  [[nodiscard]] Upcoming weights_of(const Share& share, size_t block, size_t pair) const;
  [[nodiscard]] Upcoming inputs_of(const Share& share, size_t block, Range tokens) const;

  const Kernels& kernels_;
  const Weight& weight_;
};

}  // namespace snug::cpu
