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
// Beyond a strip's blocks of 256 inputs, whose scales may come last.
constexpr size_t kPrefetchBytes = 4 * kKiB;
constexpr size_t kMostLongStrips = 64;
// With fewer, widening the codes and filling the last group of tokens cost more than is saved.
constexpr size_t kTokensForWinograd = 13;

// No format takes more than two bytes for a weight.
constexpr size_t kStripsBytes = 128 * kKiB;
static_assert(kMostStrips * kPieceInputs * cpu_costs::kStripRows * 2 <= kStripsBytes);
// Then comes a table of scales for each strip.
constexpr size_t kTableFloats = kPieceInputs / 16 * cpu_costs::kStripRows;
// Then two widened strips, of so many inputs that sums seldom leave their registers.
constexpr size_t kWidenedAt = kStripsBytes + kMostStrips * kTableFloats * sizeof(float);
constexpr size_t kWidenedInputs = 2048;
static_assert(kWidenedAt + kWidenedInputs / 16 * widened_run_bytes({.run_inputs = 16, .has_offsets = true}) <=
              cpu_costs::kThreadWorkspaceBytes);

}  // namespace

BlockMultiplier::BlockMultiplier(const Kernels& kernels, const Weight& weight, const Companions& companions,
                                 size_t tokens)
    : kernels_(kernels),
      weight_(weight),
      companions_(companions),
      layout_(*weight.encoding->blocks),
      stage_(kernels.blocks.stage),
      multiply_(kernels.blocks.multiply[BlockKernels::index_of(*weight.encoding)]) {
  if (tokens == 1 && !layout_.is_float && kernels.blocks.multiply_bytes != nullptr) {
    stage_ = kernels.blocks.stage_bytes;
    multiply_ = kernels.blocks.multiply_bytes[BlockKernels::index_of(*weight.encoding)];
  }
  if (kernels.blocks.winograd != nullptr)
    winograd_ = kernels.blocks.winograd[BlockKernels::index_of(*weight.encoding)];
}

size_t BlockMultiplier::most_strips(size_t tokens) {
  return tokens > kTokensInOneRun ? kMostStrips : kMostLongStrips;
}

void BlockMultiplier::multiply(const Share& share) const {
  if (share.product.tokens >= kTokensForWinograd && winograd_.widen != nullptr && share.strips.count > 1) {
    for (size_t index = 0; index * WidenedProduct::kStrips < share.strips.count; ++index) {
      const Range strips = piece(index, WidenedProduct::kStrips, share.strips.count);
      multiply_widened(share, {share.strips.first + strips.first, strips.count});
    }
    return;
  }
  if (share.product.tokens > kTokensInOneRun) {
    multiply_strips(share, share.strips, kPieceInputs);
    return;
  }
  const TileView& tile = share.tile;
  if (tile.is_resident()) {
    const std::byte* const start = tile.resident_strip(share.strips.first);
    const size_t bytes = std::min(kPrefetchBytes, share.strips.count * tile.strip_stride_bytes());
    for (size_t at = 0; at < bytes; at += cpu_costs::kStepBytes) __builtin_prefetch(start + at);
    if (!weight_.groups) return multiply_resident_strips(share);
  }
  for (size_t strip = 0; strip < share.strips.count; ++strip)
    multiply_strips(share, {share.strips.first + strip, 1}, kLongPieceInputs);
}

// A strip takes under a microsecond, so finding it afresh each time would show.
void BlockMultiplier::multiply_resident_strips(const Share& share) const {
  const Range first{share.strips.first, 1};
  const Range inputs{0, share.tile.inputs().count};
  Product laid{};
  share.tile.supply(kernels_, first, inputs, share.workspace, laid);
  BlockProduct product = product_for(share, first, 0, inputs, laid);
  for (size_t strip = 0; strip < share.strips.count; ++strip) {
    multiply_(product);
    product.strip += laid.strip_stride_bytes;
    product.ahead += laid.strip_stride_bytes;
    product.out += cpu_costs::kStripRows;
  }
}

BlockProduct BlockMultiplier::product_for(const Share& share, Range strips, size_t strip, Range inputs,
                                          const Product& laid) const {
  const Product& all = share.product;
  const size_t first_input = share.tile.inputs().first + inputs.first;
  const size_t first_row = (strips.first + strip) * cpu_costs::kStripRows;
  const std::byte* const steps = laid.strips + strip * laid.strip_stride_bytes;
  BlockProduct product{.strip = steps,
                       .ahead = steps + (strips.count > 1 ? laid.strip_stride_bytes : kPrefetchBytes),
                       .x = all.x + first_input / layout_.run_inputs * staged_run_bytes(layout_),
                       .x_stride_bytes = all.x_stride_bytes,
                       .tokens = all.tokens,
                       .out = all.out + first_row - share.strips.first * cpu_costs::kStripRows,
                       .out_stride = all.out_stride,
                       .accumulate = first_input > 0};
  if (!share.tile.is_resident() && strips.count == 1 && !weight_.input_major)
    product.ahead =
        share.tile.raw_strip(strips.first + 1) + cpu_costs::strip_bytes(*weight_.encoding, inputs.first);
  prepare_blocks(kernels_, weight_, companions_, share.tile.outputs().first + first_row,
                 {first_input, inputs.count},
                 reinterpret_cast<float*>(share.workspace + kStripsBytes) + strip * kTableFloats, product);
  return product;
}

void BlockMultiplier::multiply_widened(const Share& share, Range strips) const {
  const size_t all_inputs = share.tile.inputs().count;
  std::byte* const widened = share.workspace + kWidenedAt;
  for (size_t index = 0; index * kWidenedInputs < all_inputs; ++index) {
    const Range part = piece(index, kWidenedInputs, all_inputs);
    // Backwards, to end with the first strip's product. A lone strip fills both places.
    BlockProduct product{};
    for (size_t place = WidenedProduct::kStrips; place-- > 0;) {
      const Range strip{strips.first + std::min(place, strips.count - 1), 1};
      Product laid{};
      share.tile.supply(kernels_, strip, part, share.workspace, laid);
      product = product_for(share, strip, 0, part, laid);
      winograd_.widen(product, widened + place * cpu_costs::kStepBytes);
    }
    winograd_.multiply({widened, strips.count, product.blocks * layout_.inputs / layout_.run_inputs,
                        product.x, product.x_stride_bytes, product.tokens, product.out, product.out_stride,
                        product.accumulate});
  }
}

void BlockMultiplier::multiply_strips(const Share& share, Range strips, size_t piece_inputs) const {
  const Product& all = share.product;
  const size_t all_inputs = share.tile.inputs().count;
  const size_t most_tokens = ceil_div(all.tokens, ceil_div(all.tokens, BlockProduct::kMostTokens));
  std::array<BlockProduct, kMostStrips> products;
  for (size_t index = 0; index * piece_inputs < all_inputs; ++index) {
    const Range part = piece(index, piece_inputs, all_inputs);
    Product laid{};
    share.tile.supply(kernels_, strips, part, share.workspace, laid);
    for (size_t strip = 0; strip < strips.count; ++strip)
      products[strip] = product_for(share, strips, strip, part, laid);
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
