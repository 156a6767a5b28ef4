// Adapters' low-rank products for experts. A block has one row's use of one expert, and so its sums do not
// depend on the other rows.

#include "backend/cuda/kernels/expert_adapters.h"
#include "backend/cuda/kernels/rows.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kThreads = 256;
constexpr uint32_t kRanksAtOnce = 64;

// Without the scale of f16.
SNUG_DEVICE float read_staged(const Target& x, uint32_t row, uint32_t column) {
  const uint16_t* const at = static_cast<const uint16_t*>(x.data) + staged_index(x, row, column);
  if (x.format == Format::bf16) return float_of(uint32_t{*at} << 16);
  return from_f16(*at) + (x.format == Format::f16_pair ? from_f16(at[x.plane_halves]) : 0);
}

SNUG_KERNEL(kThreads, 1) adapt_experts(SNUG_ARGUMENTS ExpertAdaptArguments in) {
  const uint32_t row = block_x();
  if (!start_block(row < *in.routes.rows)) return;
  const RoutedPair pair = in.routes.pairs[size_t{row} * in.routes.chosen + block_y()];
  if (pair.expert == kNone) return;
  const uint32_t adapter = in.pass->row_infos[row_in_pass(in.pass, in.is_narrow, row)].adapter;
  const ExpertChange change = in.changes[size_t{adapter} * in.routes.experts + pair.expert];
  const float scale = in.x.format == Format::bf16 ? 1 : in.x.scales[pair.slot];
  auto* const inner = reinterpret_cast<float*>(shared_memory());
  for (uint32_t first = 0; first < change.rank; first += kRanksAtOnce) {
    const uint32_t ranks = smaller(change.rank - first, kRanksAtOnce);
    for (uint32_t k = warp_number(); k < ranks; k += kThreads / 32) {
      const float* const weights = change.down + size_t{first + k} * in.inputs;
      float sum = 0;
      SNUG_UNROLL_BY(4)
      for (uint32_t input = lane_number(); input < in.inputs; input += 32)
        sum += weights[input] * read_staged(in.x, pair.slot, input);
      sum = across_lanes(sum, Sum());
      if (lane_number() == 0) inner[k] = sum * scale;
    }
    sync_block();
    for (uint32_t column = thread_number(); column < in.width; column += kThreads) {
      const float* const weights =
          change.up + size_t{in.first_output + column * in.output_step} * change.up_stride + first;
      float sum = 0;
      for (uint32_t k = 0; k < ranks; ++k) sum += weights[k] * inner[k];
      in.out[size_t{pair.slot} * in.stride + size_t{column} * in.step] += sum;
    }
    sync_block();
  }
}

}  // namespace

Kernel<ExpertAdaptArguments> adapt_experts_kernel() {
  return {adapt_experts, kThreads, kRanksAtOnce * sizeof(float)};
}

}  // namespace snug::cuda
