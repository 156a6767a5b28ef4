#include "backend/cpu/amx_multiplier.h"

#include <cstring>

#include "backend/cpu/costs/input_cuts.h"

namespace snug::cpu {
namespace {

using cpu_costs::kStepBytes;
using cpu_costs::kStripRows;

// A pair of strips stays in the L1 cache for so many inputs, while every token passes by from the L2 cache.
constexpr size_t kBlockInputs = cpu_costs::kPackedRunInputs;
constexpr size_t kPairBytes = kAmxPassStrips * kBlockInputs / 2 * kStepBytes;
constexpr size_t kPairOutputs = kAmxPassStrips * kStripRows;
static_assert(kBlockInputs % cpu_costs::kAmxBlockInputs == 0);
static_assert(kPairBytes +
                      AmxMultiplier::kRules.most_strips * AmxMultiplier::kRules.most_tokens * kStepBytes <=
                  cpu_costs::kThreadWorkspaceBytes,
              "a workspace holds a pair's block and all the sums of a share");

Range strips_of(const Share& share, size_t pair) {
  const Range own = piece(pair, kAmxPassStrips, share.strips.count);
  return {share.strips.first + own.first, own.count};
}

}  // namespace

Upcoming AmxMultiplier::weights_of(const Share& share, size_t block, size_t pair) const {
  const size_t input = block * kBlockInputs;
  if (input >= weight_.inputs) return {};
  const TileView& tile = share.tile;
  const Range strips = strips_of(share, pair);
  if (tile.is_resident()) {
    const size_t block_bytes = tile.offset_bytes(0, kBlockInputs) - tile.offset_bytes(0, 0);
    return {tile.resident_strip(strips.first) + block * block_bytes, tile.strip_stride_bytes(), strips.count,
            block_bytes};
  }
  const size_t block_bytes = weight_.stored_encoding().bytes_for(kBlockInputs);
  return {tile.raw_strip(strips.first) + block * block_bytes, weight_.line_stride_bytes(),
          strips.count * kStripRows, block_bytes};
}

Upcoming AmxMultiplier::inputs_of(const Share& share, size_t block, Range tokens) const {
  if (block * kBlockInputs >= weight_.inputs) return {};
  const size_t block_bytes = kBlockInputs * kernels_.bf16.staged_input_bytes;
  const size_t stride_bytes = share.product.x_stride_bytes;
  return {share.product.x + tokens.first * stride_bytes + block * block_bytes, stride_bytes, tokens.count,
          block_bytes};
}

// The sums gather in the workspace, by pair and then by token. The output's own rows are often a power of two
// apart, and would compete for a few sets of each cache.
void AmxMultiplier::multiply(const Share& share) const {
  const size_t tokens = share.product.tokens;
  const size_t pairs = ceil_div(share.strips.count, kAmxPassStrips);
  const auto sums_of = [&](size_t pair) {
    return reinterpret_cast<float*>(share.workspace + kPairBytes) + pair * tokens * kPairOutputs;
  };
  for (size_t block = 0; block * kBlockInputs < weight_.inputs; ++block) {
    for (size_t pair = 0; pair < pairs; ++pair) {
      Product product{.x = inputs_of(share, block, {0, tokens}).first_row,
                      .x_stride_bytes = share.product.x_stride_bytes,
                      .tokens = tokens,
                      .out = sums_of(pair),
                      .out_stride = kPairOutputs,
                      .accumulate = block > 0};
      share.tile.supply(kernels_, strips_of(share, pair), piece(block, kBlockInputs, weight_.inputs),
                        share.workspace, product);
      // Each pair prefetches the next pair's weights, and its part of the next block's inputs.
      const size_t first_token = tokens * pair / pairs;
      kernels_.amx->multiply(
          product, weights_of(share, block + (pair + 1) / pairs, (pair + 1) % pairs),
          inputs_of(share, block + 1, {first_token, tokens * (pair + 1) / pairs - first_token}));
    }
  }
  for (size_t token = 0; token < tokens; ++token) {
    float* const out = share.product.out + token * share.product.out_stride;
    for (size_t strip = 0; strip < share.strips.count; ++strip) {
      std::memcpy(
          out + strip * kStripRows,
          sums_of(strip / kAmxPassStrips) + token * kPairOutputs + strip % kAmxPassStrips * kStripRows,
          kStepBytes);
    }
  }
}

}  // namespace snug::cpu
