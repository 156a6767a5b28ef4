// AVX-512, with one instruction for the integer products.

#include "backend/cpu/kernels/avx512_lanes.h"
#include "backend/cpu/kernels/byte_product.h"
#include "backend/cpu/kernels/integer_product.h"
#include "backend/cpu/kernels/winograd_product.h"

namespace snug::cpu {
namespace {

struct VnniLanes : Avx512Lanes {
  SNUG_INLINE static Words add_dots(Words sums, Words a, Words b) {
    return bits_as<Words>(
        _mm512_dpwssd_epi32(bits_as<__m512i>(sums), bits_as<__m512i>(a), bits_as<__m512i>(b)));
  }

  // Of four unsigned bytes by four signed ones.
  SNUG_INLINE static Words add_byte_dots(Words sums, Words a, Words b) {
    return bits_as<Words>(
        _mm512_dpbusd_epi32(bits_as<__m512i>(sums), bits_as<__m512i>(a), bits_as<__m512i>(b)));
  }

  // add_dots(sums, a + b, c + d), added as shorts. Left to itself, GCC does all the additions first, and
  // spills.
  SNUG_INLINE static void add_dots_of_sums(Words& sums, Words a, Words b, Words c, Words d) {
    Words left;
    Words right;
    __asm__ volatile("vpaddw %3, %4, %1\n\tvpaddw %5, %6, %2\n\tvpdpwssd %2, %1, %0"
                     : "+v"(sums), "=&v"(left), "=&v"(right)
                     : "v"(a), "v"(b), "v"(c), "v"(d));
  }
};

}  // namespace

Kernels avx512_vnni_kernels() {
  Kernels kernels = avx512_kernels();
  kernels.name = "avx512_vnni";
  kernels.codes.multiply_integers = multiply_integers<VnniLanes>;
  kernels.blocks.multiply = block_multipliers<VnniLanes>(blocks::All{});
  kernels.blocks.stage_bytes = stage_as_bytes<VnniLanes>;
  kernels.blocks.multiply_bytes = byte_multipliers<VnniLanes>(blocks::All{});
  // Zen has twice as many vector adders as multipliers. Intel's cores have no more.
  if (__builtin_cpu_is("amd")) kernels.blocks.winograd = winograd_kernels<VnniLanes>(blocks::All{});
  return kernels;
}

}  // namespace snug::cpu
