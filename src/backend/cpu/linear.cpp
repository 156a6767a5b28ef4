#include "backend/cpu/linear.h"

#include <optional>

#include "backend/cpu/amx_multiplier.h"
#include "backend/cpu/multipliers.h"
#include "backend/cpu/sharing.h"

namespace snug::cpu {
namespace {

// For a few tokens there are several shares for each thread, so that none waits long for the last.
size_t strips_for_few_tokens(const Weight& weight, bool is_streamed_across, size_t strips, size_t most_strips,
                             size_t threads) {
  const size_t group = std::min<size_t>(4, most_strips);  // What the widest kernel takes at once.
  const size_t wanted_shares = threads == 1 ? 1 : 4 * threads;
  // Blocks are read as one long stream, which takes a while to get up to speed.
  if (weight.encoding->blocks != nullptr) return std::min(ceil_div(strips, wanted_shares), most_strips);
  // Where the file's lines run across the strips, a wider share reads longer pieces of them.
  if (is_streamed_across && strips >= most_strips * wanted_shares) return most_strips;
  // Codes' scales run across the strips too, but their table should stay in the L1 cache.
  if (weight.groups && strips >= most_strips * wanted_shares) return std::min(most_strips, 2 * group);
  return strips >= group * threads ? group : 1;
}

template <typename Multiplier>
Sharing share_out(const Multiplier& multiplier, const Weight& weight, const TileView& tile, size_t strips,
                  size_t tokens, Device& device) {
  const size_t threads = device.pool().thread_count();
  const bool is_streamed_across = weight.input_major && !tile.is_resident();
  ShareRules rules{multiplier.most_strips(tokens)};
  if (tokens <= kTokensInOneRun)
    return {strips_for_few_tokens(weight, is_streamed_across, strips, rules.most_strips, threads), tokens};
  // Each share prefetches the next, which must still be in the cache when its turn comes.
  if (tokens < kTokensToWiden && !weight.groups && weight.encoding->blocks == nullptr && !is_streamed_across)
    rules.most_strips = std::min(device.kernels().strips_at_once, rules.most_strips);
  return share_evenly(rules, strips, tokens, threads);
}

Sharing share_out(const AmxMultiplier& /*multiplier*/, const Weight& /*weight*/, const TileView& /*tile*/,
                  size_t strips, size_t tokens, Device& device) {
  return share_evenly(AmxMultiplier::kRules, strips, tokens, device.pool().thread_count());
}

// Some of a tile's strips, by inputs that are staged.
template <typename Multiplier>
void multiply_strips(const Multiplier& multiplier, Device& device, const Weight& weight, const TileView& tile,
                     Range all_strips, const std::byte* staging, const Rows& out) {
  const size_t x_stride_bytes = cpu_costs::staged_row_bytes(weight.inputs);
  const Sharing sharing = share_out(multiplier, weight, tile, all_strips.count, out.count, device);
  const size_t token_pieces = ceil_div(out.count, sharing.tokens);
  device.pool().for_each(
      ceil_div(all_strips.count, sharing.strips) * token_pieces, [&](size_t item, size_t thread) {
        Range strips = piece(item / token_pieces, sharing.strips, all_strips.count);
        strips.first += all_strips.first;
        const Range tokens = piece(item % token_pieces, sharing.tokens, out.count);
        const Product product{
            .x = staging + tokens.first * x_stride_bytes,
            .x_stride_bytes = x_stride_bytes,
            .tokens = tokens.count,
            .out = out[tokens.first] + tile.outputs().first + strips.first * cpu_costs::kStripRows,
            .out_stride = out.stride};
        multiplier.multiply({tile, strips, product, device.workspace(thread)});
      });
}

template <typename Multiplier>
void multiply_tiles(const Multiplier& multiplier, Device& device, const Weight& weight, WeightId id,
                    WeightSource& source, const Rows& x, std::byte* staging, const Rows& out) {
  const size_t x_stride_bytes = cpu_costs::staged_row_bytes(weight.inputs);
  const size_t group_strips = ceil_div(weight.outputs, cpu_costs::kStripRows) / (x.width / weight.inputs);
  size_t next_group = 0;
  for (uint32_t line = 0; line < (weight.input_major ? weight.inputs : out.width);) {
    const HeldTile held(source, id, line);
    line += held.tile().lines;
    const TileView tile(weight, held.tile());
    const size_t first = tile.outputs().first / cpu_costs::kStripRows;
    for (size_t done = 0; done < tile.strip_count();) {
      if (first + done == next_group * group_strips) {
        device.for_each_row(x.count, weight.inputs, [&](size_t row) {
          multiplier.stage(x[row] + next_group * weight.inputs, staging + row * x_stride_bytes);
        });
        ++next_group;
      }
      const size_t end = std::min(tile.strip_count(), next_group * group_strips - first);
      multiply_strips(multiplier, device, weight, tile, {done, end - done}, staging, out);
      done = end;
    }
  }
}

}  // namespace

void prefetch_matrix(const ModelDescription& model, WeightId weight, WeightSource& source) {
  if (const std::optional<Groups>& groups = model.weights[weight].groups) {
    for (const std::optional<WeightId> companion : groups->companions()) {
      if (companion) source.prefetch(*companion);
    }
  }
  source.prefetch(weight);
}

void multiply(Device& device, const ModelDescription& model, WeightId weight, WeightSource& source,
              const Rows& x, std::byte* staging, const Rows& out) {
  const Weight& matrix = model.weights[weight];
  const HeldCompanions companions(model, matrix, source);
  const auto multiply_with = [&](const auto& multiplier) {
    multiply_tiles(multiplier, device, matrix, weight, source, x, staging, out);
  };
  if (matrix.encoding->blocks != nullptr) {
    multiply_with(BlockMultiplier(device.kernels(), matrix, companions.get()));
  } else if (matrix.groups) {
    multiply_with(CodeMultiplier(device.kernels(), matrix, companions.get()));
  } else if (AmxMultiplier::suits(device.kernels(), matrix, x.count)) {
    multiply_with(AmxMultiplier(device.kernels(), matrix));
  } else {
    multiply_with(FloatMultiplier(device.kernels(), matrix));
  }
}

}  // namespace snug::cpu
