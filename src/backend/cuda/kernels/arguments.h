#pragma once

#include <cstddef>
#include <cstdint>

// What the host tells the kernels. Every pointer is to device memory. Arguments are recorded in graphs once;
// whatever changes from pass to pass is found through the PassHeader.
namespace snug::cuda {

// A matrix is cut into tiles of 16 rows and steps of 64 inputs, and its inputs into at most 8 slices. Each
// slice is summed straight through, and the slices are added in order.
inline constexpr uint32_t kTileRows = 16;
inline constexpr uint32_t kStepInputs = 64;
inline constexpr uint32_t kMostSlices = 8;
inline constexpr uint32_t kFixesPerSlice = 32;
inline constexpr uint32_t kMostPackedSliceSteps = 63;
inline constexpr uint32_t kWideTokens = 128;  // What the widest product takes at once.

inline constexpr uint64_t kAlignmentBytes = 256;  // Of every buffer.
inline constexpr uint32_t kMostStateKinds = 12;
inline constexpr uint32_t kMostTopTokens = 32;
inline constexpr uint32_t kNone = UINT32_MAX;

struct alignas(16) Vector {
  uint32_t x, y, z, w;
};

// `packed` is bf16 in 12 bits: a sign, 4 bits of exponent above the row's lowest, and the mantissa.
// `top_bytes` is no matrix's form: it reads only a packed one's `high` plane, for a draft.
// The last four are quantised: `nibbles` are 4-bit integers, `levels` are 4-bit floats or choices from a
// table, and `bytes` are integers of 3 to 8 bits or FP8. `general` is slower. It takes blocks as the file has
// them, or integers whose groups are not runs of inputs.
enum class Form : uint32_t { packed, top_bytes, bf16, f16, f32, nibbles, levels, bytes, general };
constexpr bool reads_packed(Form form) { return form <= Form::top_bytes; }
constexpr bool is_coded(Form form) { return form >= Form::nibbles; }

// Numbers that groups of a row's inputs share, as [tile][group][part][g], in pairs for rows g and g + 8. Part
// 0 is for scales and part 1 for offsets.
struct ScalePlane {
  uint32_t groups, parts;
  uint32_t reciprocal;  // 2^31 over the runs of 16 inputs in a group, rounded up.

  bool operator==(const ScalePlane&) const = default;
};

// How a quantised matrix lies. A scale or an offset is a unit, which is f16, times a factor, which is a byte
// or else 1. Each row is scaled by a power of two, so that its weights suit f16.
struct Coding {
  enum class Kind : uint32_t { integers, fp8, e2m1, table, blocks };

  Kind kind;
  uint32_t bits, zero;
  uint32_t has_offsets;
  ScalePlane units, factors;  // With one part of units, offsets have their scales' units.
  uint32_t first_factor_part;
  uint32_t block_format, block_words;  // Blocks lie as [tile][block][word][row].

  bool operator==(const Coding&) const = default;
};
inline constexpr uint32_t kLevelWords = 8;
inline constexpr uint32_t kTopBits = 8;
inline constexpr uint32_t kTopMask = (1U << kTopBits) - 1;

// Each plane has, for each tile and step, vectors in the order in which a warp's lanes load them. A packed
// matrix lacks `extra`, so one that packs badly is mended by giving it that plane.
//
// A quantised matrix has its codes in `high`, its units in `low` and its factors in `extra`. Above each top
// is the number of the row's band. `fixes` has tables: kLevelWords of levels, and then a codebook or each
// band's list of its inputs' groups.
struct Matrix {
  Vector* high;  // Two vectors a lane, or six for f32.
  Vector* low;
  Vector* extra;
  uint32_t* tops;  // Each row's highest exponent.
  // For the weights below their row's 16 exponents: step + 1 (6 bits), lane (5), register (4), half (1),
  // and the 16 bits to flip.
  uint32_t* fixes;
  uint32_t tiles, steps, slice_steps, slices;
  Coding coding;
};

// What a product reads. f16 is scaled into range, row by row. An f32 is the sum of a pair of them.
enum class Format : uint32_t { floats, bf16, f16, f16_pair };

// Rows that a kernel writes: floats, or staged for a product in the order in which that loads them.
struct Target {
  void* data;
  float* scales;    // By row: what undoes the scaling of f16.
  uint32_t stride;  // Of floats. For staged rows, the number of steps.
  Format format;
  uint32_t is_wide;
  uint64_t plane_halves;  // From a pair's first part to its second.
};

// Rows of floats: `count` of every `period` columns.
struct Source {
  const float* data;
  uint32_t stride, count, period;
};

struct RowInfo {
  uint32_t token;
  uint32_t chosen_by;  // Or kNone. See Segment.
  uint32_t position;
  uint32_t sequence;
  uint32_t is_long;
  uint32_t adapter;
  uint32_t coordinates[3];  // What RoPE turns by.
  uint32_t is_image;
};

struct AttentionItem;
struct RecurrentSegment;
struct Sight;

struct ItemList {
  const AttentionItem* items;
  uint32_t count;
};

struct AttentionWork {
  const Sight* sights;  // By sequence.
  ItemList whole, split, merge;
  const uint32_t* gathered;  // The frames in RAM that are copied to VRAM before a layer reads them.
  uint32_t gathered_count;
};

struct RowBias {
  uint32_t token;
  float bias;
};

struct RowCount {
  uint32_t token;
  uint32_t in_answer;
};

struct RowQuery {
  enum class Kind : uint32_t { score, choice, guess };

  Kind kind;
  uint32_t logit_row;
  uint32_t token;  // To score, or that a guess lies below.
  uint32_t top_count;
  uint64_t noise_key;
  float inverse_temperature;  // 0 for greedy.
  uint32_t top_k;
  float top_p;
  float least_gap;  // Below the highest logit, for min-p.
  float repetition_penalty, presence_penalty, frequency_penalty;
  // What is penalised: the tokens that come counted, and the history after them. Both 0 for nothing.
  uint32_t counted_length, history_length;
  uint32_t answer_start;  // In that history.
  uint32_t own_row;       // Which has the history's last token. Or kNone.
  uint32_t bias_count, banned_count;
  const RowCount* counted;
  const uint32_t* history;
  const RowBias* biases;
  const uint32_t* banned;
  const uint64_t* allowed;  // Or null.
};

struct RowChoice {
  uint32_t token;
  float logprob;
};

struct RowResult {
  RowChoice choice;
  uint32_t is_finite;
  float lead;  // Of a guess.
  RowChoice top[kMostTopTokens];
};

struct PassHeader {
  uint32_t rows, logit_rows, query_count, sequences;
  const RowInfo* row_infos;
  const uint32_t* logit_row_numbers;
  const RowQuery* queries;
  AttentionWork attention[kMostStateKinds];
  const RecurrentSegment* recurrent;  // By sequence.
};

struct Rotation {
  float cosine, sine;
};

struct RopePair {
  float frequency, long_frequency, magnitude;
  uint32_t axis;  // Which of a row's coordinates turns it.
};

struct BeginArguments {
  const PassHeader* pass;
  const uint32_t* chosen;
  uint32_t* tokens;
  const RopePair* pairs;  // Of all the ropes.
  uint32_t pair_count;
  Rotation* rotations;  // As [row][pair].
};

struct LookupArguments {
  const PassHeader* pass;
  const uint32_t* tokens;  // Null to look positions up.
  Matrix table;
  Form form;
  uint32_t last_line;  // A token beyond it is one that an adapter has added, and is replaced afterwards.
  uint32_t width;
  Target out;
  uint32_t first_token;  // That of the first line, in a shard's part of a table.
};

struct ActivationCurve {
  enum class Kind : uint32_t { none, logistic, gelu, relu };

  Kind kind;
  float linear, cubic;  // For x * logistic(linear * x + cubic * x^3).
  float limit;          // If not 0, a gate is first cut off above it, and its factor on both sides.
  float factor_offset;
};

// Rows that one matrix of a table multiplies. `first_row`, of x, is a multiple of 8. With no rows, a block
// has no work.
struct alignas(16) RowGroup {
  uint32_t matrix, first_row, rows, out_row;
};

struct ProductArguments {
  const uint32_t* rows;
  Matrix matrix;
  Target x;
  const float* bias;  // By row of the matrix. May be null.
  ActivationCurve curve;
  uint32_t is_gated;  // Then a tile has 8 rows of the gate, and 8 that it multiplies.
  Source addend;      // Its data may be null, and is if there is an activation.
  uint32_t width;
  Target out;
  // If not null, each block of tokens takes one of these, and the planes of its matrix in `table`. There is
  // then no bias and no addend, and the tiling is not `wide`.
  const RowGroup* groups;
  const Matrix* table;
  uint32_t out_columns_each;  // From one matrix's first column to the next's.
};

struct NormArguments {
  const uint32_t* rows;
  const PassHeader* gathers;  // If not null, it reads only that pass's logit rows.
  Source x;
  uint32_t width;      // Of each run of columns that is normed by itself.
  const float* scale;  // Null for no norm.
  const float* bias;
  float epsilon;
  uint32_t is_centred;
  Source addend;
  Target out;
};

// What one adapter does to a layer: nothing, if `width` is 0. See graph/adapters.h.
struct RowChange {
  const float* down;   // As [rank][input].
  const float* up;     // As [rank][output], and scaled.
  const float* gains;  // These two may be null, and repeat after `period` columns.
  const float* shifts;
  uint32_t rank, width, period;
};

struct AdaptArguments {
  const uint32_t* rows;
  const PassHeader* pass;
  uint32_t is_narrow;
  const RowChange* changes;  // By adapter.
  Source x, y;
  uint32_t inputs, highest_rank, width;
  float* inner;  // As [row][highest_rank].
  Target out;
};

struct SampleArguments {
  const PassHeader* pass;
  const float* logits;
  uint32_t width;
  const uint32_t* tokens;
  float* steered;  // As large as the logits.
  uint32_t* chosen;
  RowResult* results;
};

// A part of one tensor of the checkpoint, on its way into a matrix.
struct LayOutArguments {
  Matrix matrix;
  Form form, stored_form;
  const std::byte* stored;
  uint32_t first_output, outputs, output_stride;
  uint32_t first_input, inputs, input_stride;
  uint32_t first_row;       // That the tensor's first output becomes.
  uint32_t is_interleaved;  // Then eight outputs go into each tile.
  uint32_t first_tile;
  uint32_t* has_overflowed;
};

}  // namespace snug::cuda
