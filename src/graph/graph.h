#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "graph/weight.h"

namespace snug {

// The vocabulary that models are written in. It says what to compute, and nothing of how or where.

// A matrix of f32 with one row for each token in the pass. It is written once, by one operation.
struct Value {
  uint32_t id = 0;
  uint32_t width = 0;
};

// No inputs: each token's row of a table.
struct Lookup {
  // A token's type is 1 in the second text of a pair, and otherwise 0. `after_padding` is RoBERTa's position:
  // it counts on from the padding token's id, and skips that token. Only the processor has these two.
  enum class Key { token, position, token_type, after_padding };
  WeightId table;
  Key key = Key::token;
  uint32_t padding_token = 0;

  [[nodiscard]] bool needs_whole_text() const { return key == Key::token_type || key == Key::after_padding; }
};

// (x): x times the weight's transpose, plus the bias.
struct Linear {
  WeightId weight;
  std::optional<WeightId> bias;
};

// (x): each head times the transpose of its own rows of the weight or, if `transposed`, times those rows. The
// heads share the weight's rows equally, and each uses `rows` of its share, from `first_row` on.
struct LinearByHead {
  WeightId weight;
  uint32_t heads;
  uint32_t first_row;
  uint32_t rows;
  bool transposed;
};

// (x, scores): the weighted sum of what each row's best-scoring experts make of it.
struct MixtureOfExperts {
  uint32_t mixture;  // Indexes ModelDescription::mixtures.
};

// (x): RMS norm, or layer norm if `centred`, of each run of as many columns as the scale has.
struct Norm {
  WeightId scale;
  std::optional<WeightId> bias;
  float epsilon;
  bool centred;
};

// The last is gpt-oss's, and needs y: quick_gelu(min(x, 7)) times (y, limited to ±7, plus 1).
enum class Activation { silu, gelu, gelu_tanh, quick_gelu, relu, identity, clamped_swiglu };

// (x) or (x, y): f(x), times y if given.
struct Activate {
  Activation function;
  float limit = 0;  // If not 0, x is first cut off above it, and y on both sides.
};

// (x, gates): x times the logistic function of the gates, which are as wide as x or one column.
struct Gate {};

// (x): limit * tanh(x / limit).
struct Cap {
  float limit;
};

// (x, y)
struct Add {};

// (x)
struct Scale {
  float factor;
};

// (x): x times a vector that is as wide or is one number, plus a vector that is as wide.
struct Affine {
  std::optional<WeightId> scale;
  std::optional<WeightId> bias;
};

// (x): x times 1 + factor * log(1 + floor((position + offset) / period)), which keeps attention sharp far in.
struct ScaleByPosition {
  float factor;
  uint32_t period;
  uint32_t offset;
};

// (x): takes apart a fused projection. Of every `period` columns, keeps `count` from `first` on.
struct Select {
  uint32_t first;
  uint32_t count;
  uint32_t period;
};

// (x, y): for each head, x's columns and then y's.
struct Join {
  uint32_t heads;
};

// (x) or (x, weights): x is so many equal runs of columns, and the output is any number of runs as wide. Its
// run j is the sum over i of x's run i times weights[first_weight + i * output runs + j], or times 1.
struct MixStreams {
  uint32_t streams;
  uint32_t first_weight = 0;
};

// (scores): the weights of manifold-constrained hyper-connections among n streams. Each score is multiplied
// by its part's scale and has its bias added. The parts become:
//   n for a sublayer's input: logistic + epsilon. The scores may end here.
//   n for its output: 2 logistic.
//   n by n among the streams: a softmax of each row, which Sinkhorn's iteration makes doubly stochastic.
struct WeighStreams {
  static constexpr uint32_t kMostStreams = 64;
  uint32_t streams;
  WeightId scales;
  WeightId biases;
  uint32_t iterations;
  float epsilon;
};

// (x): rotary position embedding of each head's columns from `first_column` on.
struct RoPE {
  uint32_t rope;  // Indexes ModelDescription::ropes.
  uint32_t head_width;
  uint32_t first_column = 0;
  bool is_inverse = false;

  [[nodiscard]] bool is_plain() const { return first_column == 0 && !is_inverse; }
};

// One layer's share of a pool of state.
struct StateSlot {
  uint32_t kind;   // Indexes ModelDescription::states.
  uint32_t layer;  // Counts only the layers with that kind.

  bool operator==(const StateSlot&) const = default;
};

// (keys, values), or (keys) for a latent kind: writes them to the cache, at their tokens' positions. Its
// output has no columns.
struct KvWrite {
  StateSlot state;
};

// (queries): softmax attention over the cache. A token sees its own sequence up to itself, or the kind's
// window of it, and all of an encoder's.
struct Attend {
  StateSlot state;
  float scale;
  std::optional<uint32_t> position_bias;  // Indexes ModelDescription::position_biases.
  float cap = 0;                          // If not 0, the scaled scores go through Cap.
  std::optional<WeightId> sinks;          // For each head, the score of one more key, whose value is zero.
};

// (x): for each column, a weighted sum over the token and those just before it. The weights are
// [column][tap], the oldest token's first. A recurrent slot starts with the last `taps` - 1 rows of x, oldest
// first.
struct Convolve {
  StateSlot state;
  WeightId weights;
  uint32_t taps;
  uint32_t first_float = 0;  // Of the slot's, if its rows start later.
  uint32_t dilation = 1;     // The taps are so many tokens apart, and so many times the rows are kept.
};

// (queries, keys and values side by side; decays; strengths): the gated delta rule. Each head of values has a
// matrix M, kept in a recurrent slot as [key column][padded value column]. For each token, with q and k
// scaled to length 1:
//   M *= exp(rate * softplus(decay + bias));  M += k (v - k M) logistic(strength);  out = q M /
//   sqrt(key_width)
struct DeltaRule {
  StateSlot state;
  uint32_t first_float;  // Of the slot's.
  WeightId rates;
  WeightId biases;
  uint32_t key_heads;
  uint32_t key_width;
  // Which head of keys a head of values has: its number modulo their count, or else in runs.
  bool keys_take_turns = false;
  bool decays_by_key = false;  // Each row of M has a decay and a bias of its own.
  // If not 0, M's exponent is instead this times logistic(-rate * (decay + bias)).
  float least_exponent = 0;
};

// (x, B and C side by side; steps): Mamba-2's selective scan. Each head of x has a matrix M, kept in a
// recurrent slot as [state column][padded column of the head]. A run of heads shares a B and a C. For each
// token, with t = softplus(step + bias), kept between its limits:
//   M = M exp(rate * t) + B (x t);  out = C M + x skip
struct SelectiveScan {
  StateSlot state;
  uint32_t first_float;  // Of the slot's.
  WeightId rates;
  WeightId biases;
  WeightId skips;
  uint32_t groups;
  uint32_t state_width;
  float least_step = 0;
  float most_step = std::numeric_limits<float>::infinity();
};

// (x): x, kept between two numbers.
struct Clamp {
  WeightId least;
  WeightId most;
};

// No inputs: each patch's pixels, normalised, times `factor` and plus `offset`. They lie as
// [channel][frame][row][column], where all the frames are the same, or else as [row][column][channel].
struct PatchPixels {
  bool channels_last = false;
  uint32_t frames = 1;
  float factor = 1;
  float offset = 0;
};

// No inputs: each patch's position embedding.
struct PatchPositions {
  enum class Table {
    square,         // It has a row for each patch.
    stretched,      // A square, which is stretched bilinearly over the image.
    by_axis,        // `side` rows by column and then as many by row, of which two are added.
    axes_in_turns,  // The same, but the two sorts of row take turns.
  };
  WeightId table;
  Table form;
  uint32_t side;
};

// (x): keeps each patch's row in a tower's state. Its output has no columns.
struct WritePatches {
  StateSlot state;
  uint32_t first_column;  // Of those that the state has for a patch.
};

// No inputs: those rows. Where a row is a token's, its patches' lie side by side, or are averaged.
struct ReadPatches {
  StateSlot state;
  uint32_t first_column;
  bool averages = false;
};

// (x): makes each token's row a part of the image's features. Its output has no columns.
struct WriteFeatures {
  uint32_t first_column;
};

// (x): x, but that an image's tokens get a part of their features, in place of their rows or added to them.
struct ReadFeatures {
  uint32_t first_column;
  bool adds;
};

struct AdaptedLayer;

// (y) or (y, x), where the base model made y from x: what each row's own adapter makes of it. See adapters.h.
struct Adapt {
  std::shared_ptr<const AdaptedLayer> layer;
};

// No inputs: each token that ends a group, of the kind's `group_tokens`, writes the group's key. Each column
// is the mean of that column of the keys in `recent` or, if those have values, their sum weighted by the
// softmax of the values. The key is then normed, and rotated to the group's first position. The output has no
// columns. If `recent` has two heads, groups overlap: the group before gives its first head, and this one its
// second. Both kinds are sparse.
struct Compress {
  StateSlot state;
  StateSlot recent;
  std::optional<WeightId> biases;  // Added to the values, as [token of its group][column].
  std::optional<WeightId> norm;    // An RMS norm's scale.
  float epsilon = 0;
  std::optional<uint32_t> rope;  // Indexes ModelDescription::ropes.
  uint32_t first_rotated = 0;    // A column.
};

// (queries) or (queries, a weight for each head): the indexer of sparse attention. Scores each key that the
// token sees in a sparse kind as the sum over heads of weight * relu(query . key). Gives the numbers of the
// best in rising order, and -1 in any columns that are left. Ties go to the lower number.
struct ChooseKeys {
  static constexpr uint32_t kMostChosen = 16384;
  static constexpr uint32_t kMostHeads = 256;
  static constexpr uint32_t kMostQueryFloats = 32768;
  StateSlot state;
};

// (queries, numbers from ChooseKeys): softmax attention over the chosen keys of a sparse kind. With (queries)
// alone, over all that the token sees there.
struct AttendSparsely {
  StateSlot state;
  float scale;
  uint32_t run = 1;                 // Number n stands for so many keys, from n * run on.
  bool sees_tail = false;           // The keys after the last whole run count as chosen.
  std::optional<StateSlot> window;  // A sparse kind of the same shape. All that it shows joins the softmax.
  std::optional<WeightId> sinks;    // As in Attend.
};

// No inputs: for each head, the row of a table that a hash of the last few tokens picks.
struct LookupNgrams {
  struct Head {
    uint32_t tokens;
    uint64_t first_row;
    uint64_t rows;
  };
  std::vector<WeightId> shards;  // The table's rows in order. Only the last shard may have fewer.
  std::vector<Head> heads;
  // The hash is the exclusive or of each token times its multiplier, the newest first.
  std::vector<uint64_t> multipliers;
  uint32_t separator;  // Stands for every token before the last such one, and before the sequence.
};

// (x, y): for each head, the square root of scale * (x . y), with that product's sign.
struct RootOfDot {
  float scale;
};

struct Operation {
  using Action = std::variant<Lookup, Linear, Adapt, LinearByHead, MixtureOfExperts, Norm, Activate, Gate,
                              Cap, Add, Scale, Select, Join, RoPE, KvWrite, Attend, Convolve, DeltaRule,
                              Affine, ScaleByPosition, SelectiveScan, Clamp, PatchPixels, PatchPositions,
                              WritePatches, ReadPatches, WriteFeatures, ReadFeatures, MixStreams,
                              WeighStreams, Compress, ChooseKeys, AttendSparsely, LookupNgrams, RootOfDot>;
  Action action;
  std::vector<Value> inputs;
  Value output;
};

template <typename... Actions>
bool is_any_of(const Operation::Action& action) {
  return (std::holds_alternative<Actions>(action) || ...);
}

// The state that it reads or writes, which is its member `state`.
std::optional<StateSlot> slot_of(const Operation::Action& action);
// Its own, the main one first. A mixture's experts and a matrix's companions are not among them.
std::vector<WeightId> weights_of(const Operation::Action& action);

// One stage of a model. Its result is the output of its last operation.
class Graph {
 public:
  // `input_width` is that of the previous stage's result; 0 for the first stage.
  explicit Graph(uint32_t input_width = 0) : input_{0, input_width} {}

  [[nodiscard]] Value input() const { return input_; }
  [[nodiscard]] Value result() const { return operations_.back().output; }
  [[nodiscard]] const std::vector<Operation>& operations() const { return operations_; }
  [[nodiscard]] size_t value_count() const { return operations_.size() + 1; }

  Value append(const Operation::Action& action, std::vector<Value> inputs, uint32_t output_width);

 private:
  Value input_;
  std::vector<Operation> operations_;
};

}  // namespace snug
