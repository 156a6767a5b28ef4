// AVX-512, with one instruction for the integer products.

#include "backend/cpu/kernels/avx512_lanes.h"
#include "backend/cpu/kernels/block_product.h"
#include "backend/cpu/kernels/integer_product.h"

namespace snug::cpu {
namespace {

struct VnniLanes : Avx512Lanes {
  SNUG_INLINE static Words add_dots(Words sums, Words a, Words b) {
    return bits_as<Words>(
        _mm512_dpwssd_epi32(bits_as<__m512i>(sums), bits_as<__m512i>(a), bits_as<__m512i>(b)));
  }
};

}  // namespace

Kernels avx512_vnni_kernels() {
  Kernels kernels = avx512_kernels();
  kernels.name = "avx512_vnni";
  kernels.codes.multiply_integers = multiply_integers<VnniLanes>;
  kernels.blocks.multiply = block_multipliers<VnniLanes>(blocks::All{});
  return kernels;
}

}  // namespace snug::cpu
