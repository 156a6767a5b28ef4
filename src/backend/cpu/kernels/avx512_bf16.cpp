// AVX-512, with bf16 weights multiplied two at a time against inputs rounded to bf16.

#include "backend/cpu/kernels/avx512_lanes.h"
#include "backend/cpu/kernels/packed_product.h"
#include "backend/cpu/kernels/product.h"

namespace snug::cpu {
namespace {

struct Bf16PairFormat : F32Format<Avx512Lanes> {
  static constexpr size_t kElementBytes = 2;

  SNUG_INLINE static Floats multiply_add(Floats weights, Floats x, Floats sum) {
#ifdef SNUG_EMULATE_BF16
    // As the instruction's manual defines it: the odd elements first, each step fused and rounded.
    const auto odd = [](Floats pairs) { return bits_as<Floats>(bits_as<Words>(pairs) & 0xffff0000U); };
    const auto even = [](Floats pairs) { return bits_as<Floats>(bits_as<Words>(pairs) << 16); };
    return Lanes::multiply_add(even(weights), even(x), Lanes::multiply_add(odd(weights), odd(x), sum));
#else
    return _mm512_dpbf16_ps(sum, bits_as<__m512bh>(weights), bits_as<__m512bh>(x));
#endif
  }

  // To the nearest, ties to even. A NaN stays one.
  SNUG_INLINE static void stage(Floats x, std::byte* at) {
    const auto bits = bits_as<Words>(x);
    const Words rounded =
        (bits & 0x7fffffffU) > 0x7f800000U ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1U);
    Lanes::store_u16(rounded >> 16, at);
  }
};

}  // namespace

Kernels avx512_bf16_kernels() {
  Kernels kernels = avx512_vnni_kernels();
  kernels.name = "avx512_bf16";
  kernels.bf16 = matrix_kernels<Bf16PairFormat>();
  kernels.packed.multiply = multiply_packed<Bf16PairFormat>;
  return kernels;
}

}  // namespace snug::cpu
