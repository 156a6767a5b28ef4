#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/inline.h"
#include "encoding/encoding.h"
#include "graph/description.h"

// The functions that each instruction set provides. All run on one thread, and allocate nothing.
// Rows of floats are padded as padded_width() says, and kernels may overwrite the padding.
namespace snug::cpu {

// out[token][row] = (out[token][row] +) the sum over inputs of weight[row][input] * x[token][input].
// Each output has one f32 accumulator and is summed straight along the inputs, so cutting a product along
// any axis leaves its bits unchanged. On the amx path, inputs may be cut only after kAmxBlockInputs.
struct Product {
  const std::byte* strips;
  size_t strip_stride_bytes;
  size_t strip_count;
  size_t steps;
  const std::byte* x;  // Staged.
  size_t x_stride_bytes;
  size_t tokens;
  float* out;
  size_t out_stride;
  bool accumulate;
  // What the thread will read later. It is prefetched at an even pace, so that arithmetic hides the wait for
  // RAM. With none, the strips themselves are, a little ahead of their use.
  const std::byte* ahead = nullptr;
  size_t ahead_bytes = 0;
};

// Part of a matrix as the file holds it, at any alignment.
struct RawBlock {
  const std::byte* data;
  size_t line_bytes;
  size_t outputs;
  size_t inputs;
};

// For one encoding of weights.
struct MatrixKernels {
  size_t staged_input_bytes;  // Of one input.
  // One token's inputs, in the form that multiply() reads, and zeros up to a whole vector.
  void (*stage)(const float* x, size_t inputs, std::byte* staged);
  // To strips, padded with zeros.
  void (*pack_output_major)(const RawBlock& block, std::byte* strips, size_t strip_stride_bytes);
  void (*pack_input_major)(const RawBlock& block, std::byte* strips, size_t strip_stride_bytes);
  void (*multiply)(const Product& product);
  // One strip to f32, whose product has the same bits and is faster for many tokens. May be null.
  void (*widen)(const std::byte* strip, size_t steps, std::byte* f32_strip);
};

// For strips of bf16 that are held in 12 bits a weight: see packed_run.h. Inputs come in whole units, and
// start where a run does.
struct PackedKernels {
  size_t most_tokens;
  // One run, from its steps. Returns the bytes that it wrote to `spill`, at which the header must be pointed.
  size_t (*encode)(const std::byte* strip, size_t inputs, std::byte* run, std::byte* spill);
  void (*decode)(const std::byte* runs, size_t inputs, std::byte* strip);
  // The same bits as bf16's product, for up to `most_tokens` of the tokens. Returns how many. If that is not
  // all, `plain` then holds the decoded strips, with no gaps; otherwise it needs only a unit of four strips.
  size_t (*multiply)(const Product& product, std::byte* plain);
};

// Some groups' scales and zeros, as the file holds them.
struct RawGroups {
  const Encoding* encoding;  // Of the codes.
  const Encoding* scale_encoding;
  const std::byte* scales;  // The first group's row of each.
  const std::byte* zeros;
  size_t row_outputs;
  size_t group_count;
  size_t first_output;
  size_t strip_count;
};

// The same as floats: for each group, and in it each strip, 16 scales and then 16 offsets, which are
// -scale * zero.
struct GroupTable {
  static constexpr size_t kStripFloats = 32;
  const float* data;
  size_t group_stride;
  const std::byte* groups;  // A uint32_t for each input, or for the integer product each run.
  size_t run_inputs;        // For the integer product.
};

// For matrices of integer codes, whose strips hold each row's codes as one stream of bits.
struct CodeKernels {
  void (*pack_awq)(const RawBlock& block, std::byte* strips, size_t strip_stride_bytes);
  void (*decode_groups)(const RawGroups& groups, float* table);
  // In integers, for 4 and 8 bits. Inputs are rounded to int16, with a scale for each run; a run is a
  // multiple of 16 inputs inside one group. (int8 moves a small real model's log-probabilities by 0.4.)
  void (*stage_int16)(const float* x, size_t inputs, uint32_t bits, size_t run_inputs, std::byte* staged);
  // `widened` is null, or room to spread the codes over 16 bits each, which pays for many tokens.
  void (*multiply_integers)(const Product& product, const GroupTable& table, uint32_t bits,
                            std::byte* widened);
  // In f32, for everything else. The first writes the product's weights as f32 strips of `inputs` steps; the
  // second gives, for one token, the same bits as multiplying by those.
  void (*dequantise)(const Product& product, const GroupTable& table, uint32_t bits, size_t inputs,
                     std::byte* f32_strips);
  void (*multiply_one_token)(const Product& product, const GroupTable& table, uint32_t bits, size_t inputs);
};

// As Product, for one strip of a block format. Each run of inputs is summed by itself and then added.
struct BlockProduct {
  static constexpr size_t kMostTokens = 32;
  const std::byte* strip;
  size_t blocks;
  const std::byte* ahead;  // As many bytes as the strip has are prefetched from here.
  const std::byte* x;
  size_t x_stride_bytes;
  size_t tokens;
  float* out;
  size_t out_stride;
  bool accumulate;
  // Scales that lie outside: one for each row of the strip, for each group of blocks.
  const float* scales;
  size_t group_blocks;
  size_t first_group_blocks;
};

// What follows a staged run of inputs that have been rounded to int16.
struct RunFigures {
  float scale;
  uint32_t from_sum;        // What the format's zero needs of their sum or, as a float, what its offset does.
  uint32_t winograd_start;  // What the zero needs, less the dot product of the run's two halves.
};

SNUG_INLINE constexpr size_t staged_run_bytes(const BlockLayout& layout) {
  return layout.is_float ? 4 * layout.run_inputs : 2 * layout.run_inputs + sizeof(RunFigures);
}

// As BlockProduct, for up to two strips whose codes have been widened to 16 bits. Each step holds a word for
// each row of both. A run has a step for each pair of codes, and then for its row term, scale and offset.
struct WidenedProduct {
  static constexpr size_t kStrips = 2;
  static constexpr size_t kTokensAtOnce = 5;
  const std::byte* widened;
  size_t strip_count;
  size_t runs;
  const std::byte* x;
  size_t x_stride_bytes;
  size_t tokens;
  float* out;
  size_t out_stride;
  bool accumulate;
};
inline constexpr size_t kWidenedStepBytes = WidenedProduct::kStrips * 64;

SNUG_INLINE constexpr size_t widened_run_bytes(const BlockLayout& layout) {
  return (layout.run_inputs / 2 + (layout.has_offsets ? 3 : 2)) * kWidenedStepBytes;
}

// See kernels/winograd_product.h. Both are null for a format of floats.
struct WinogradKernels {
  void (*widen)(const BlockProduct& product, std::byte* widened);
  void (*multiply)(const WidenedProduct& product);
};

struct BlockKernels {
  using Multiply = void (*)(const BlockProduct& product);
  // The block's `inputs` are bytes.
  void (*pack)(const RawBlock& block, std::byte* strips, size_t strip_stride_bytes);
  void (*stage)(const BlockLayout& layout, const float* x, size_t inputs, std::byte* staged);
  // One strip's scales as floats: 16 for each of the block's `inputs`, `stride` floats apart.
  void (*spread_scales)(const RawBlock& block, const Encoding& encoding, float* table, size_t stride);
  // One strip of f32, f16 or bf16 to Q4_0, Q5_0, Q6_0 or Q8_0, or of f32 to 16 bits. The same on every path.
  void (*narrow)(const Encoding& from, const std::byte* strip, size_t inputs, const Encoding& to,
                 std::byte* narrow_strip);
  // By index_of(). The second writes the product's weights to its `out`, as a strip of f32.
  const Multiply* multiply;
  const Multiply* dequantise;
  const WinogradKernels* winograd = nullptr;  // Likewise, on processors where they pay.
  // For a single token and a format of integers, with the same bits. See kernels/byte_product.h. Null on
  // processors that lack the instruction.
  void (*stage_bytes)(const BlockLayout& layout, const float* x, size_t inputs, std::byte* staged) = nullptr;
  const Multiply* multiply_bytes = nullptr;

  static size_t index_of(const Encoding& encoding) { return &encoding - block_encodings().data(); }
};

// Query rows that read the same head of one sequence. See kernels/cache_formats.h for its pages.
struct AttentionJob {
  static constexpr size_t kMostRows = 24;
  struct Row {
    const float* query;
    float* out;
    uint32_t first;   // It sees positions from this one on,
    uint32_t length;  // and before this. Rows are in order of both.
    uint32_t position;
    uint32_t head;
  };
  using AddBias = void (*)(const void* context, const Row& row, size_t first_position, size_t count,
                           float* scores);

  const std::byte* keys;
  const std::byte* values;  // Null if they are the keys' first columns.
  CacheType type;
  size_t page_bytes;
  const uint32_t* pages;
  size_t head_width;
  size_t value_width;
  float scale;
  float cap;           // 0 for none.
  const float* sinks;  // May be null.
  const Row* rows;
  size_t row_count;
  float* workspace;
  AddBias add_bias = nullptr;
  const void* bias_context = nullptr;
};

// One token and head of a DeltaRule or a SelectiveScan.
struct DeltaStep {
  float* matrix;
  size_t key_width;
  size_t padded_value_width;
  const float* query;
  const float* key;
  const float* value;
  float decay;
  float strength;
  float* out;
  bool corrects = true;  // Whether what the matrix already gives for the key is taken from the value.
};

// A softmax that takes its scores a block at a time.
struct RunningSoftmax {
  float largest;
  float total;
};

// The parts of sparse attention that are no product.
struct SparseKernels {
  // One key, or its values, to floats. Each 16 columns go `spacing` floats after the last.
  void (*decode_cell)(const std::byte* cell, CacheType type, size_t cell_width, size_t columns,
                      size_t spacing, float* out);
  // Turns scores into weights, and rescales the sums that earlier blocks gave.
  void (*weigh)(float* scores, size_t count, RunningSoftmax& softmax, float* sums, size_t padded_sums);
  // For each of `count` rows of `padded_heads`, the sum of weight * relu(product).
  void (*sum_rectified)(const float* products, size_t count, const float* weights, size_t padded_heads,
                        float* out);
};

struct AmxKernels;  // See amx.h.

struct Kernels {
  const char* name;
  size_t strips_at_once;  // By a product with several tokens.
  MatrixKernels f32;
  MatrixKernels f16;
  MatrixKernels bf16;
  PackedKernels packed;
  CodeKernels codes;
  BlockKernels blocks;
  void (*attend)(const AttentionJob& job);
  void (*delta_step)(const DeltaStep& step);
  // `bias` and `factor` may be null.
  void (*norm)(const float* x, const float* scale, const float* bias, size_t width, float epsilon,
               bool centred, float* out);
  void (*activate)(Activation function, const float* x, const float* factor, size_t width, float* out);
  void (*add)(const float* x, const float* y, size_t width, float* out);
  void (*add_scaled)(const float* x, float factor, size_t width, float* sums);
  void (*gate)(const float* x, const float* gates, bool is_one_gate, size_t width, float* out);
  void (*cap)(const float* x, float limit, size_t width, float* out);
  SparseKernels sparse;
  const AmxKernels* amx = nullptr;

  [[nodiscard]] const MatrixKernels& for_weights(const Encoding& encoding) const;
};

// The paths that this processor can run, slowest first.
std::vector<const Kernels*> usable_kernels();

// The fastest, or the one that the environment variable SNUG_CPU names.
const Kernels& choose_kernels();
// `chosen`, unless that rounds inputs to bf16 and the model would magnify the rounding: a router turns it
// into other experts, and a recurrence piles it up.
const Kernels& kernels_for_model(const Kernels& chosen, const ModelDescription& model);

// One for each file in kernels/. Call one only on a processor that has its instructions.
Kernels portable_kernels();
Kernels avx2_kernels();
Kernels avx512_kernels();
Kernels avx512_vnni_kernels();
Kernels avx512_bf16_kernels();

}  // namespace snug::cpu
