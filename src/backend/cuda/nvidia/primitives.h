#pragma once

#include "backend/cuda/kernels/arguments.h"

// The GPU's own instructions. emulator/primitives.h models each, and says what it does.

#define SNUG_DEVICE __device__ __forceinline__
#define SNUG_KERNEL(threads, blocks) __global__ void __launch_bounds__(threads, blocks)
#define SNUG_ARGUMENTS const __grid_constant__
#define SNUG_PRAGMA(text) _Pragma(#text)
#define SNUG_UNROLL SNUG_PRAGMA(unroll)
#define SNUG_UNROLL_BY(count) SNUG_PRAGMA(unroll count)
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SNUG_HAS_WGMMA
#endif

namespace snug::cuda {

SNUG_DEVICE uint32_t thread_number() { return threadIdx.x; }
SNUG_DEVICE uint32_t block_x() { return blockIdx.x; }
SNUG_DEVICE uint32_t block_y() { return blockIdx.y; }
SNUG_DEVICE uint32_t grid_x() { return gridDim.x; }

SNUG_DEVICE std::byte* shared_memory() {
  extern __shared__ __align__(128) unsigned char bytes[];
  return reinterpret_cast<std::byte*>(bytes);
}
SNUG_DEVICE uint32_t shared_address(const void* at) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(at));
}

SNUG_DEVICE void stop_with_error() { __trap(); }
SNUG_DEVICE void sync_block() { __syncthreads(); }
SNUG_DEVICE void sync_warp() { __syncwarp(); }
SNUG_DEVICE uint32_t ballot(bool vote) { return __ballot_sync(~0U, vote); }
SNUG_DEVICE uint32_t shuffle(uint32_t value, uint32_t lane) {
  return __shfl_sync(~0U, value, static_cast<int>(lane));
}
SNUG_DEVICE uint32_t transpose_8x8(uint32_t pair) {
  uint32_t result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(pair));
  return result;
}
SNUG_DEVICE uint32_t lowest_bit(uint32_t bits) { return __ffs(static_cast<int>(bits)) - 1; }
SNUG_DEVICE uint32_t bit_count(uint32_t bits) { return __popc(bits); }
SNUG_DEVICE uint32_t atomic_add(uint32_t* at, uint32_t value) { return atomicAdd(at, value); }
SNUG_DEVICE void atomic_or(uint32_t* at, uint32_t value) { atomicOr(at, value); }
SNUG_DEVICE void atomic_max(uint32_t* at, uint32_t value) { atomicMax(at, value); }

SNUG_DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t choices) {
  uint32_t result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(choices));
  return result;
}
// The compiler makes two instructions of it where both are constants.
SNUG_DEVICE uint32_t and_or(uint32_t bits, uint32_t mask, uint32_t added) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "r"(mask), "r"(added));
  return result;
}

SNUG_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
SNUG_DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

SNUG_DEVICE float power_of_two(float exponent) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
  return result;
}
SNUG_DEVICE float quick_divide(float a, float b) { return __fdividef(a, b); }

SNUG_DEVICE uint32_t to_f16(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
SNUG_DEVICE float from_f16(uint32_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(bits)));
  return value;
}
SNUG_DEVICE uint32_t to_f16_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
#else
  return to_f16(low) | to_f16(high) << 16;
#endif
}

SNUG_DEVICE uint32_t add_pairs(uint32_t a, uint32_t b) {
  uint32_t result;
  asm("add.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  return result;
}
SNUG_DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  uint32_t result;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  return result;
}
SNUG_DEVICE uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}
// In this shape the assembler folds it into the instruction that uses it.
SNUG_DEVICE uint32_t half_twice(uint32_t pair, int half) {
  uint32_t result;
  if (half == 0) {
    asm("{.reg .f16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {low, low};}" : "=r"(result) : "r"(pair));
  } else {
    asm("{.reg .f16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {high, high};}"
        : "=r"(result)
        : "r"(pair));
  }
  return result;
}

// Not `.nc`, which the assembler would move down past the wait for the previous kernel.
SNUG_DEVICE Vector load_once(const Vector* at) {
  Vector v;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(at));
  return v;
}
// A branch around a load could make the thread wait for it where the ways meet.
#define SNUG_LOAD_IF(condition, text) \
  "{.reg .pred p; setp.ne.u32 p, " condition ", 0; @p ld.global.L1::no_allocate." text ";}"
SNUG_DEVICE void load_once_if(bool is_due, Vector& v, const Vector* at) {
  asm volatile(SNUG_LOAD_IF("%5", "v4.u32 {%0, %1, %2, %3}, [%4]")
               : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)
               : "l"(at), "r"(uint32_t{is_due}));
}
SNUG_DEVICE void load_once_if(bool is_due, uint32_t& first, uint32_t& second, const uint32_t* at) {
  asm volatile(SNUG_LOAD_IF("%3", "v2.u32 {%0, %1}, [%2]")
               : "+r"(first), "+r"(second)
               : "l"(at), "r"(uint32_t{is_due}));
}
SNUG_DEVICE void load_once_if(bool is_due, uint32_t& word, const uint32_t* at) {
  asm volatile(SNUG_LOAD_IF("%2", "u32 %0, [%1]") : "+r"(word) : "l"(at), "r"(uint32_t{is_due}));
}
// Neighbouring steps share these, so they may stay in the first cache.
SNUG_DEVICE uint32_t load_early(const uint32_t* at) {
  uint32_t word;
  asm volatile("ld.global.u32 %0, [%1];" : "=r"(word) : "l"(at));
  return word;
}
SNUG_DEVICE void load_early_if(bool is_due, uint32_t& word, const uint16_t* at) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.u16 %0, [%1];}"
               : "+r"(word)
               : "l"(at), "r"(uint32_t{is_due}));
}
SNUG_DEVICE void prefetch(const std::byte* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

SNUG_DEVICE void copy_later(std::byte* shared, const std::byte* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(global)
               : "memory");
#else
  *reinterpret_cast<Vector*>(shared) = *reinterpret_cast<const Vector*>(global);
#endif
}
SNUG_DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

#define SNUG_MMA(type)                                                       \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

SNUG_DEVICE void mma_f16_in_halves(float (&c)[4], const uint32_t* a, uint32_t b0, uint32_t b1) {
  SNUG_UNROLL
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
}
SNUG_DEVICE void mma_f16(float (&c)[4], const uint32_t* a, uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  SNUG_MMA("f16");
#else
  mma_f16_in_halves(c, a, b0, b1);
#endif
}
SNUG_DEVICE void mma_bf16(float (&c)[4], const uint32_t* a, uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  SNUG_MMA("bf16");
#else
  stop_with_error();
#endif
}

#ifdef SNUG_HAS_WGMMA
SNUG_DEVICE void init_barrier(uint64_t* barrier, uint32_t count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(count)
               : "memory");
}
SNUG_DEVICE void publish_barriers() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
SNUG_DEVICE void arrive_at_barrier(uint64_t* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}
SNUG_DEVICE void await_barrier(uint64_t* barrier, uint32_t parity) {
  asm volatile(
      "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}" ::"r"(
          shared_address(barrier)),
      "r"(parity)
      : "memory");
}
SNUG_DEVICE void copy_in_bulk(std::byte* shared, const std::byte* global, uint32_t bytes, uint64_t* barrier) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(bytes)
               : "memory");
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
          shared_address(shared)),
      "l"(global), "r"(bytes), "r"(shared_address(barrier))
      : "memory");
}

SNUG_DEVICE void begin_wgmma() {
  __syncwarp();
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
SNUG_DEVICE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
SNUG_DEVICE void wait_for_wgmma() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }
SNUG_DEVICE float after_wgmma(float& sum) {
  asm volatile("" : "+f"(sum)::"memory");
  return sum;
}

// clang-format off
#define SNUG_EIGHT(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3]), "+f"(c[i + 4]), "+f"(c[i + 5]), "+f"(c[i + 6]), "+f"(c[i + 7])
#define SNUG_WGMMA(type)                                                                     \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type " {"             \
               "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"       \
               "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31," \
               "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47," \
               "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}," \
               "{%64, %65, %66, %67}, %68, 1, 1, 1, 0;"                                      \
               : SNUG_EIGHT(0), SNUG_EIGHT(8), SNUG_EIGHT(16), SNUG_EIGHT(24),               \
                 SNUG_EIGHT(32), SNUG_EIGHT(40), SNUG_EIGHT(48), SNUG_EIGHT(56)              \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor))
// clang-format on

template <bool kIsF16>
SNUG_DEVICE void wgmma(float (&c)[64], const uint32_t* a, const std::byte* b) {
  // Unswizzled: 128 bytes to the next 8 inputs, and 1,024 to the next 8 tokens.
  const uint64_t descriptor =
      (shared_address(b) & 0x3ffff) >> 4 | uint64_t{128 >> 4} << 16 | uint64_t{1024 >> 4} << 32;
  if constexpr (kIsF16) {
    SNUG_WGMMA("f16");
  } else {
    SNUG_WGMMA("bf16");
  }
}
#endif

}  // namespace snug::cuda
