#include <array>

#include "backend/cpu/multipliers.h"
#include "backend/cpu/row_scales.h"

namespace snug::cpu {
namespace {

// For many tokens. Their staged inputs stay in the L1 cache while a share's strips pass.
constexpr size_t kPieceInputs = cpu_costs::kBlockPieceInputs;
constexpr size_t kMostStrips = 8;
// For a few tokens, a strip is taken whole, or in pieces of this many inputs.
constexpr size_t kLongPieceInputs = kMostStrips * kPieceInputs;
// Well beyond a strip's blocks of 256 inputs, whose scales may come last.
constexpr size_t kPrefetchBytes = 12 * kKiB;
constexpr size_t kMostLongStrips = 64;

// No format takes more than two bytes for a weight.
constexpr size_t kStripsBytes = 128 * kKiB;
static_assert(kMostStrips * kPieceInputs * cpu_costs::kStripRows * 2 <= kStripsBytes);
// Then comes a table of scales for each strip.
constexpr size_t kTableFloats = kPieceInputs / 16 * cpu_costs::kStripRows;
static_assert(kStripsBytes + kMostStrips * kTableFloats * sizeof(float) <= cpu_costs::kThreadWorkspaceBytes);

}  // namespace

BlockMultiplier::BlockMultiplier(const Kernels& kernels, const Weight& weight, const Companions& companions)
    : kernels_(kernels),
      weight_(weight),
      companions_(companions),
      layout_(*weight.encoding->blocks),
      multiply_(kernels.blocks.multiply[BlockKernels::index_of(*weight.encoding)]) {}

size_t BlockMultiplier::most_strips(size_t tokens) {
  return tokens > kTokensInOneRun ? kMostStrips : kMostLongStrips;
}

void BlockMultiplier::multiply(const Share& share) const {
  if (share.product.tokens > kTokensInOneRun) {
    multiply_strips(share, share.strips, kPieceInputs);
    return;
  }
  const TileView& tile = share.tile;
  if (tile.is_resident()) {
    const std::byte* const start = tile.resident_strip(share.strips.first);
    const size_t bytes = std::min(kPrefetchBytes, share.strips.count * tile.strip_stride_bytes());
    for (size_t at = 0; at < bytes; at += cpu_costs::kStepBytes) __builtin_prefetch(start + at);
  }
  for (size_t strip = 0; strip < share.strips.count; ++strip)
    multiply_strips(share, {share.strips.first + strip, 1}, kLongPieceInputs);
}

void BlockMultiplier::multiply_strips(const Share& share, Range strips, size_t piece_inputs) const {
  const Product& all = share.product;
  const Range inputs = share.tile.inputs();
  const size_t most_tokens = ceil_div(all.tokens, ceil_div(all.tokens, BlockProduct::kMostTokens));
  auto* const tables = reinterpret_cast<float*>(share.workspace + kStripsBytes);
  std::array<BlockProduct, kMostStrips> products;
  for (size_t index = 0; index * piece_inputs < inputs.count; ++index) {
    const Range part = piece(index, piece_inputs, inputs.count);
    const size_t first_input = inputs.first + part.first;
    Product laid{};
    share.tile.supply(kernels_, strips, part, share.workspace, laid);
    for (size_t strip = 0; strip < strips.count; ++strip) {
      const size_t first_row = (strips.first + strip) * cpu_costs::kStripRows;
      const std::byte* const steps = laid.strips + strip * laid.strip_stride_bytes;
      BlockProduct& product = products[strip];
      product = {.strip = steps,
                 .ahead = steps + (strips.count > 1 ? laid.strip_stride_bytes : kPrefetchBytes),
                 .x = all.x + first_input / layout_.run_inputs * staged_run_bytes(layout_),
                 .x_stride_bytes = all.x_stride_bytes,
                 .out = all.out + first_row - share.strips.first * cpu_costs::kStripRows,
                 .out_stride = all.out_stride,
                 .accumulate = first_input > 0};
      if (!share.tile.is_resident() && strips.count == 1 && !weight_.input_major)
        product.ahead =
            share.tile.raw_strip(strips.first + 1) + cpu_costs::strip_bytes(*weight_.encoding, part.first);
      prepare_blocks(kernels_, weight_, companions_, share.tile.outputs().first + first_row,
                     {first_input, part.count}, tables + strip * kTableFloats, product);
    }
    for (size_t token = 0; token < all.tokens; token += most_tokens) {
      for (BlockProduct& product : std::span(products).first(strips.count)) {
        product.tokens = std::min(most_tokens, all.tokens - token);
        multiply_(product);
        product.x += product.tokens * all.x_stride_bytes;
        product.out += product.tokens * all.out_stride;
      }
    }
  }
}

}  // namespace snug::cpu
