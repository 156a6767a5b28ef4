#include "engine/sampling/logit_scan.h"

#include <algorithm>
#include <array>
#include <limits>

#include "backend/cpu/kernels/vectors.h"

namespace snug {
namespace {

// What every processor has.
struct Lanes {
  using Floats = float __attribute__((vector_size(16)));
  using Words = uint32_t __attribute__((vector_size(16)));
  static constexpr size_t kCount = 4;

  SNUG_INLINE static Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
};
using Floats = Lanes::Floats;

constexpr float kNothing = -std::numeric_limits<float>::infinity();
constexpr size_t kBlockVectors = 4;
constexpr size_t kBlockFloats = kBlockVectors * Lanes::kCount;

// The last block is filled up with kNothing.
template <typename Visit>
void for_each_block(std::span<const float> logits, const Visit& visit) {
  for (; logits.size() >= kBlockFloats; logits = logits.subspan(kBlockFloats)) visit(logits.data());
  std::array<float, kBlockFloats> last{};
  last.fill(kNothing);
  std::ranges::copy(logits, last.begin());
  visit(last.data());
}

}  // namespace

float highest_of(std::span<const float> logits) {
  Floats highest = cpu::splat<Lanes>(kNothing);
  for_each_block(logits, [&](const float* block) SNUG_INLINE_LAMBDA {
    Floats here = cpu::splat<Lanes>(kNothing);
    SNUG_UNROLL
    for (size_t i = 0; i < kBlockVectors; ++i)
      here = cpu::larger(cpu::load<Floats>(block + i * Lanes::kCount), here);
    highest = cpu::larger(here, highest);
  });
  return cpu::largest_lane<Lanes>(highest);
}

double total_weight(std::span<const float> logits, float highest, double temperature) {
  // Neither zero nor infinite, since a gap may be either.
  const auto scale = static_cast<float>(std::clamp<double>(1 / temperature, std::numeric_limits<float>::min(),
                                                           std::numeric_limits<float>::max()));
  double total = 0;
  for_each_block(logits, [&](const float* block) SNUG_INLINE_LAMBDA {
    Floats sums{};
    SNUG_UNROLL
    for (size_t i = 0; i < kBlockVectors; ++i)
      sums += cpu::exponential<Lanes>((cpu::load<Floats>(block + i * Lanes::kCount) - highest) * scale);
    total += cpu::sum_of_lanes<Lanes>(sums);
  });
  return total;
}

}  // namespace snug
