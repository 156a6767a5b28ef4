#pragma once

#include "backend/cuda/kernels/product.h"

// The product for long prompts on Hopper, with the same bits. wgmma takes its weights from registers in mma's
// own layout. Tokens come through a ring in shared memory, which the copy engine fills.
namespace snug::cuda {

inline constexpr uint32_t kWideWarps = 8;
inline constexpr uint32_t kWideStages = 6;
inline constexpr uint32_t kWideStepBytes = kWideTokens * kStepInputs * 2;
inline constexpr uint32_t kWideSharedBytes = kWideStages * (kWideStepBytes + 2 * sizeof(uint64_t));

#ifdef SNUG_HAS_WGMMA
class TokenRing {
 public:
  SNUG_DEVICE explicit TokenRing(const Target& x)
      : steps_(x.stride),
        tokens_(static_cast<const std::byte*>(x.data) + size_t{block_x()} * steps_ * kWideStepBytes) {
    if (thread_number() < kWideStages) {
      init_barrier(full(thread_number()), 1);
      init_barrier(empty(thread_number()), kWideWarps);
      publish_barriers();
    }
    sync_block();
  }

  SNUG_DEVICE void fetch(uint32_t step) const {
    if (thread_number() != 0 || step >= steps_) return;
    if (step >= kWideStages) await_barrier(empty(step), (step / kWideStages - 1) % 2);
    copy_in_bulk(stage(step), tokens_ + size_t{step} * kWideStepBytes, kWideStepBytes, full(step));
  }
  [[nodiscard]] SNUG_DEVICE static const std::byte* await(uint32_t step) {
    await_barrier(full(step), step / kWideStages % 2);
    return stage(step);
  }
  SNUG_DEVICE static void release(uint32_t step) {
    if (lane_number() == 0) arrive_at_barrier(empty(step));
  }

 private:
  SNUG_DEVICE static std::byte* stage(uint32_t step) {
    return shared_memory() + step % kWideStages * kWideStepBytes;
  }
  SNUG_DEVICE static uint64_t* full(uint32_t step) {
    return reinterpret_cast<uint64_t*>(shared_memory() + kWideStages * kWideStepBytes) + step % kWideStages;
  }
  SNUG_DEVICE static uint64_t* empty(uint32_t step) { return full(step) + kWideStages; }

  uint32_t steps_;
  const std::byte* tokens_;
};

// Each warp takes one tile by 128 tokens.
template <Form kForm>
SNUG_DEVICE void run_wide_product(const ProductArguments& in) {
  constexpr bool kIsF16 = kForm == Form::f16 || is_coded(kForm);
  constexpr bool kIsPlain = kForm == Form::f16 || kForm == Form::bf16;
  constexpr int kAhead = kForm == Form::general ? 1 : 2;
  constexpr int kSums = kWideTokens / 2;
  let_next_kernel_start();
  const Matrix& matrix = in.matrix;
  const uint32_t rows = *in.rows;
  if (block_x() > 0 && block_x() * kWideTokens >= rows) return;
  const TokenRing tokens(in.x);
  const uint32_t own_tile = block_y() * kWideWarps + warp_number();
  const uint32_t tile = smaller(own_tile, matrix.tiles - 1);
  StoredStep<kForm> ring[kAhead];
  Tops tops{};
  SNUG_UNROLL
  for (int d = 0; d < kAhead; ++d) ring[d].load(matrix, tile, smaller<uint32_t>(d, matrix.steps - 1));
  if (!kIsPlain) tops.load(matrix, tile);
  wait_for_previous_kernel();
  if (rows == 0) return;
  for (uint32_t step = 0; step < kWideStages - 2; ++step) tokens.fetch(step);

  float totals[kSums] = {};
  for (uint32_t slice = 0; slice < matrix.slices; ++slice) {
    const uint32_t start = slice * matrix.slice_steps;
    const uint32_t end = smaller(start + matrix.slice_steps, matrix.steps);
    const uint32_t fix = kForm == Form::packed ? load_fix(matrix, tile, slice) : 0;
    float sums[kSums] = {};
    for (uint32_t lot = start; lot < end; lot += kAhead) {
      SNUG_UNROLL
      for (int d = 0; d < kAhead; ++d) {
        const uint32_t step = lot + d;
        if (step >= end) break;
        Operands<kForm, kIsF16> weights;
        weights.unpack(ring[d], tops, matrix);
        weights.finish(tops, fix, step - start);
        tokens.fetch(step + kWideStages - 2);
        const std::byte* const x = TokenRing::await(step);
        begin_wgmma();
        SNUG_UNROLL
        for (int quarter = 0; quarter < 4; ++quarter)
          wgmma<kIsF16>(sums, weights.first + 4 * quarter, x + 256 * quarter);
        commit_wgmma();
        // Plain weights are multiplied from the very registers that the next load fills.
        if (!kIsPlain && step + kAhead < matrix.steps) ring[d].load(matrix, tile, step + kAhead);
        wait_for_wgmma();
        if (kIsPlain && step + kAhead < matrix.steps) ring[d].load(matrix, tile, step + kAhead);
        TokenRing::release(step);
      }
    }
    SNUG_UNROLL
    for (int i = 0; i < kSums; ++i) totals[i] += after_wgmma(sums[i]);
  }
  finish_tile<kForm, kIsF16, kSums / 4>(in, {matrix, 0, rows}, own_tile, block_x() * (kWideTokens / 8),
                                        totals);
}
#endif

template <Form kForm>
SNUG_KERNEL(kWideWarps * 32, 1)
wide_product([[maybe_unused]] SNUG_ARGUMENTS ProductArguments in) {
#ifdef SNUG_HAS_WGMMA
  run_wide_product<kForm>(in);
#else
  stop_with_error();
#endif
}

template <Form kForm>
ProductKernel wide_product_kernel() {
  return {{wide_product<kForm>, kWideWarps * 32, kWideSharedBytes}, kWideTokens, kWideWarps};
}

// For the two forms of bf16.
template <Form kForm>
ProductKernel any_product_kernel(Tiling tiling, bool is_turing) {
  if (is_turing) return mma_product_kernel<kForm, true>(tiling);
  return tiling == Tiling::wide ? wide_product_kernel<kForm>() : mma_product_kernel<kForm, false>(tiling);
}

}  // namespace snug::cuda
