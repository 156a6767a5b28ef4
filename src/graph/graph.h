#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "graph/sparse_operations.h"
#include "graph/value.h"
#include "graph/vision_operations.h"
#include "graph/weight.h"

namespace snug {

// The vocabulary that models are written in. It says what to compute, and nothing of how or where.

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

struct AdaptedLayer;

// (y) or (y, x), where the base model made y from x: what each row's own adapter makes of it. See adapters.h.
struct Adapt {
  std::shared_ptr<const AdaptedLayer> layer;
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

// (part): the whole of a value, of which each GPU of a team has made a part. See shard.h.
struct AllGather {
  uint32_t cut;  // Indexes Shard::cuts.
};

struct Operation {
  using Action =
      std::variant<Lookup, Linear, Adapt, LinearByHead, MixtureOfExperts, Norm, Activate, Gate, Cap, Add,
                   Scale, Select, Join, RoPE, KvWrite, Attend, Convolve, DeltaRule, Affine, ScaleByPosition,
                   SelectiveScan, Clamp, PatchPixels, PatchPositions, WritePatches, ReadPatches,
                   WriteFeatures, ReadFeatures, MixStreams, WeighStreams, Compress, ChooseKeys,
                   AttendSparsely, LookupNgrams, RootOfDot, AllGather>;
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
