// AVX-512, with bf16 weights multiplied by AMX against inputs rounded to bf16.
//
// A block is 16 steps of a strip, which is already the layout of TDPBF16PS's right operand. The left operand
// is the same 32 inputs of up to 16 tokens. Tiles shrink at the edges, so nothing beyond one is ever read.

#include "backend/cpu/amx.h"

#include "backend/cpu/costs/input_cuts.h"
#include "backend/cpu/kernels/amx_tiles.h"
#include "backend/cpu/kernels/avx512_lanes.h"
#include "backend/cpu/kernels/packed_product.h"

namespace snug::cpu {
namespace {

using amx::kTileRowBytes;
using amx::kTileRows;

constexpr size_t kBlockSteps = kTileRows;
constexpr size_t kBlockBytes = kBlockSteps * kStepBytes;
constexpr size_t kPairBytes = 4;
static_assert(2 * kBlockSteps == cpu_costs::kAmxBlockInputs && kStepBytes == kTileRowBytes);
static_assert(kAmxPassStrips == 2 && kAmxPassTokens == 2 * kTileRows);

// The first of each kind of tile. Sums go by half of the tokens, and in that by strip.
constexpr int kSums = 0;
constexpr int kInputs = 4;
constexpr int kWeights = 6;

// How far ahead of its use each strip is prefetched, to hide the wait for RAM.
constexpr size_t kLeadBytes = 2048;

SNUG_INLINE void prefetch_to_l2(const std::byte* at) { __builtin_prefetch(at, 0, 2); }

constexpr size_t pieces_of(size_t total, size_t size) { return (total + size - 1) / size; }

void shape_tiles(size_t tokens, size_t steps) {
  amx::TileConfig config;
  const auto shape = [&](size_t tile, size_t rows, size_t row_bytes) {
    config.rows[tile] = static_cast<uint8_t>(rows);
    config.row_bytes[tile] = static_cast<uint16_t>(row_bytes);
  };
  for (size_t half = 0; half * kTileRows < tokens; ++half) {
    const size_t rows = smaller(kTileRows, tokens - half * kTileRows);
    shape(kInputs + half, rows, steps * kPairBytes);
    shape(kSums + 2 * half, rows, kTileRowBytes);
    shape(kSums + 2 * half + 1, rows, kTileRowBytes);
  }
  shape(kWeights, steps, kStepBytes);
  shape(kWeights + 1, steps, kStepBytes);
  amx::configure_tiles(config);
}

class PacedPrefetcher {
 public:
  PacedPrefetcher(const Upcoming& memory, size_t turns)
      : left_(memory),
        lines_per_turn_(pieces_of(memory.rows * pieces_of(memory.row_bytes, kStepBytes), turns)) {}

  SNUG_INLINE void take_turn() {
    size_t at = at_;
    for (size_t line = 0; line < lines_per_turn_ && left_.rows > 0; ++line) {
      prefetch_to_l2(left_.first_row + at);
      at += kStepBytes;
      if (at < left_.row_bytes) continue;
      at = 0;
      left_.first_row += left_.stride_bytes;
      --left_.rows;
    }
    at_ = at;
  }

 private:
  Upcoming left_;
  size_t lines_per_turn_;
  size_t at_ = 0;
};

// The two sources of weights. After seek(), each call of next() gives the next block of the first strip, and
// the second strip's lies stride_bytes() further on.
class PlainBlocks {
 public:
  PlainBlocks(const Product& product, const Upcoming& first, const Upcoming& second)
      : product_(product), first_(first, turns_in(product)), second_(second, turns_in(product)) {}

  void seek(size_t strip, size_t /*strip_count*/, size_t step) {
    next_ = product_.strips + strip * stride_bytes() + step * kStepBytes;
  }
  [[nodiscard]] size_t stride_bytes() const { return product_.strip_stride_bytes; }

  SNUG_INLINE const std::byte* next() {
    first_.take_turn();
    second_.take_turn();
    next_ += kBlockBytes;
    return next_ - kBlockBytes;
  }

 private:
  static size_t turns_in(const Product& product) {
    return pieces_of(product.tokens, kAmxPassTokens) * pieces_of(product.strip_count, kAmxPassStrips) *
           pieces_of(product.steps, kBlockSteps);
  }

  const Product& product_;
  PacedPrefetcher first_;
  PacedPrefetcher second_;
  const std::byte* next_ = nullptr;
};

// It decodes one block ahead, since loading a tile from stores that have just been made would stall.
class PackedBlocks {
 public:
  explicit PackedBlocks(const Product& product) : product_(product) {}

  void seek(size_t strip, size_t strip_count, size_t step) {
    runs_ = product_.strips + strip * product_.strip_stride_bytes;
    strip_count_ = strip_count;
    unit_ = step / kUnitSteps;
    decode();
  }
  [[nodiscard]] static size_t stride_bytes() { return kBlockBytes; }

  SNUG_INLINE const std::byte* next() {
    const std::byte* const ready = decoded_[turn_][0];
    turn_ ^= 1;
    decode();
    return ready;
  }

 private:
  void decode() {
    const size_t count = smaller(kBlockSteps / kUnitSteps, product_.steps / kUnitSteps - unit_);
    const size_t first = unit_ % kRunUnits;
    for (size_t strip = 0; strip < strip_count_ && count > 0; ++strip) {
      const std::byte* const run =
          runs_ + strip * product_.strip_stride_bytes + unit_ / kRunUnits * kPackedRunBytes;
      if (first == 0) begin_runs<1>(run, 0, kLeadBytes);
      std::byte* steps = decoded_[turn_][strip];
      for (size_t unit = first; unit < first + count; ++unit, steps += kPlainUnitBytes) {
        SNUG_UNROLL
        for (size_t at = 0; at < kPackedUnitBytes; at += kPlaneBytes)
          prefetch_to_l2(unit_of(run, unit) + at + kLeadBytes);
        decode_unit<Avx512Lanes>(run, unit, steps);
        patch_unit<Avx512Lanes>(run, unit, steps);
      }
    }
    unit_ += count;
  }

  alignas(kStepBytes) std::byte decoded_[2][kAmxPassStrips][kBlockBytes];
  const Product& product_;
  const std::byte* runs_ = nullptr;
  size_t strip_count_ = 0;
  size_t unit_ = 0;
  size_t turn_ = 0;
};

// Up to two strips by up to two tiles of tokens, whose sums stay in tiles along all the blocks.
struct Pass {
  const std::byte* x;
  size_t x_stride_bytes;
  float* out;
  size_t out_stride;
  size_t blocks;
  bool accumulate;
};

template <bool kHasTwoHalves, bool kHasTwoStrips, typename Blocks>
SNUG_NO_INLINE void run_pass(const Pass pass, Blocks& blocks) {
  const auto for_each_sum = [&](const auto& visit) SNUG_INLINE_LAMBDA {
    float* const lower = kHasTwoHalves ? pass.out + kTileRows * pass.out_stride : nullptr;
    visit.template operator()<kSums>(pass.out);
    if constexpr (kHasTwoStrips) visit.template operator()<kSums + 1>(pass.out + kStripRows);
    if constexpr (kHasTwoHalves) visit.template operator()<kSums + 2>(lower);
    if constexpr (kHasTwoHalves && kHasTwoStrips) visit.template operator()<kSums + 3>(lower + kStripRows);
  };
  const size_t out_stride_bytes = pass.out_stride * sizeof(float);
  for_each_sum([&]<int kTile>(const float* at) {
    if (pass.accumulate) return amx::load_tile<kTile>(at, out_stride_bytes);
    amx::zero_tile<kTile>();
  });
  for (size_t block = 0; block < pass.blocks; ++block) {
    const std::byte* const weights = blocks.next();
    const std::byte* const x = pass.x + block * kTileRowBytes;
    // Tiles are not renamed, so each load comes as long as it can after the last use of its tile.
    amx::load_tile<kWeights>(weights, kStepBytes);
    amx::stream_tile<kInputs>(x, pass.x_stride_bytes);
    amx::multiply_tiles<kSums, kInputs, kWeights>();
    if constexpr (kHasTwoHalves) {
      amx::stream_tile<kInputs + 1>(x + kTileRows * pass.x_stride_bytes, pass.x_stride_bytes);
      amx::multiply_tiles<kSums + 2, kInputs + 1, kWeights>();
    }
    if constexpr (kHasTwoStrips) {
      amx::load_tile<kWeights + 1>(weights + blocks.stride_bytes(), kStepBytes);
      amx::multiply_tiles<kSums + 1, kInputs, kWeights + 1>();
      if constexpr (kHasTwoHalves) amx::multiply_tiles<kSums + 3, kInputs + 1, kWeights + 1>();
    }
  }
  for_each_sum([&]<int kTile>(float* at) { amx::store_tile<kTile>(at, out_stride_bytes); });
}

// These steps of every strip: whole blocks, or one short block.
template <typename Blocks>
void multiply_steps(const Product& product, size_t first_step, size_t steps, Blocks& blocks) {
  for (size_t token = 0; token < product.tokens; token += kAmxPassTokens) {
    const size_t tokens = smaller(kAmxPassTokens, product.tokens - token);
    if (token == 0 || tokens < kAmxPassTokens) shape_tiles(tokens, smaller(steps, kBlockSteps));
    const bool has_two_halves = tokens > kTileRows;
    for (size_t strip = 0; strip < product.strip_count; strip += kAmxPassStrips) {
      const size_t strips = smaller(kAmxPassStrips, product.strip_count - strip);
      const auto run =
          strips > 1 ? (has_two_halves ? run_pass<true, true, Blocks> : run_pass<false, true, Blocks>)
                     : (has_two_halves ? run_pass<true, false, Blocks> : run_pass<false, false, Blocks>);
      blocks.seek(strip, strips, first_step);
      run({product.x + token * product.x_stride_bytes + first_step * kPairBytes, product.x_stride_bytes,
           product.out + token * product.out_stride + strip * kStripRows, product.out_stride,
           pieces_of(steps, kBlockSteps), product.accumulate || first_step > 0},
          blocks);
    }
  }
}

// Each product shapes and releases the tiles, so it may run on any thread.
template <typename Blocks>
void multiply_all(const Product& product, Blocks& blocks) {
  const size_t whole_steps = product.steps - product.steps % kBlockSteps;
  if (whole_steps > 0) multiply_steps(product, 0, whole_steps, blocks);
  if (whole_steps < product.steps) multiply_steps(product, whole_steps, product.steps - whole_steps, blocks);
  amx::release_tiles();
}

void multiply_and_prefetch(const Product& product, const Upcoming& first, const Upcoming& second) {
  PlainBlocks blocks(product, first, second);
  multiply_all(product, blocks);
}

void multiply_plain(const Product& product) {
  if (product.ahead != nullptr)
    return multiply_and_prefetch(product, {product.ahead, 0, 1, product.ahead_bytes}, {});
  const auto every_other_strip = [&](size_t first) {
    return Upcoming{product.strips + first * product.strip_stride_bytes + kLeadBytes,
                    kAmxPassStrips * product.strip_stride_bytes,
                    pieces_of(product.strip_count, kAmxPassStrips), product.steps * kStepBytes};
  };
  multiply_and_prefetch(product, every_other_strip(0),
                        product.strip_count > 1 ? every_other_strip(1) : Upcoming{});
}

size_t multiply_packed_runs(const Product& product, std::byte* plain) {
  if (product.tokens > kAmxPassTokens) {
    for (size_t strip = 0; strip < product.strip_count; ++strip) {
      decode_runs<Avx512Lanes>(product.strips + strip * product.strip_stride_bytes, 2 * product.steps,
                               plain + strip * product.steps * kStepBytes);
    }
    return 0;
  }
  PackedBlocks blocks(product);
  multiply_all(product, blocks);
  return product.tokens;
}

}  // namespace

Kernels amx_kernels() {
  static constexpr AmxKernels kOwn{multiply_and_prefetch};
  // Of that path's own kernels, only those that stage inputs and re-lay weights remain.
  Kernels kernels = avx512_bf16_kernels();
  kernels.name = "amx";
  kernels.bf16.multiply = multiply_plain;
  kernels.packed.most_tokens = kAmxPassTokens;
  kernels.packed.multiply = multiply_packed_runs;
  kernels.amx = &kOwn;
  return kernels;
}

}  // namespace snug::cpu
