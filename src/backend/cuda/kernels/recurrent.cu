// Convolutions, the gated delta rule and the selective scan.

#include "backend/cuda/kernels/recurrent_kernels.h"
#include "backend/cuda/kernels/rows.h"

namespace snug::cuda {
namespace {

// Null for no page.
SNUG_DEVICE float* floats_in(const RecurrentPages& state, uint32_t page, size_t first) {
  float* const data = place_of(page) == kInVram ? state.in_vram : state.in_ram;
  return page == kNone ? nullptr : data + size_t{index_of(page)} * state.page_floats + first;
}

// A thread has one column. The state may be rewritten in place, so the thread that has a sequence's first
// token does all that touches it.
SNUG_KERNEL(kConvolveColumns, 1) convolve(SNUG_ARGUMENTS ConvolveArguments in) {
  const uint32_t first_row = block_x() * in.block_rows;
  const uint32_t end_row = smaller(first_row + in.block_rows, in.pass->rows);
  const uint32_t column = block_y() * kConvolveColumns + thread_number();
  const float* const weights = in.weights + size_t{column} * in.taps;
  if (first_row == 0 && column < in.width) prefetch(reinterpret_cast<const std::byte*>(weights));
  if (!start_block(first_row < end_row) || column >= in.width) return;
  const uint32_t kept = (in.taps - 1) * in.dilation;
  const float bias = in.bias != nullptr ? in.bias[column] : 0;
  for (uint32_t row = first_row; row < end_row; ++row) {
    const RecurrentSegment segment = in.pass->recurrent[in.pass->row_infos[row].sequence];
    const float* const history = floats_in(in.state, segment.from_page, column);
    const float* const x = address_of(in.x, segment.first_row, column);
    // Counted from the oldest that was kept.
    const auto input = [&](uint32_t index) {
      const float* const at = index >= kept        ? x + size_t{index - kept} * in.x.stride
                              : history != nullptr ? history + size_t{index} * in.width
                                                   : nullptr;
      return at != nullptr ? *at : 0;
    };
    const uint32_t own = row - segment.first_row;
    if (own > 0 && own < kept) continue;
    for (uint32_t token = own; token < larger(own + 1, smaller(kept, segment.tokens)); ++token) {
      float sum = 0;
      SNUG_UNROLL_BY(4)
      for (uint32_t tap = 0; tap < in.taps; ++tap) sum += input(token + tap * in.dilation) * weights[tap];
      write(in.out, segment.first_row + token, column, activate(in.curve, sum + bias));
    }
    if (own > 0) continue;
    float* const to = floats_in(in.state, segment.to_page, column);
    float* const snapshot = floats_in(in.state, segment.snapshot_page, column);
    // Each row comes from a later one, which has not been overwritten yet.
    for (uint32_t index = 0; index < kept; ++index) {
      const float last = input(segment.tokens + index);
      if (snapshot != nullptr) snapshot[size_t{index} * in.width] = input(segment.snapshot_after + index);
      to[size_t{index} * in.width] = last;
    }
  }
}

constexpr uint32_t kHalfThreads = 128;
constexpr uint32_t kLaneRows = 16;  // Of the matrix. Lane l of L has rows l, l + L and so on.

struct alignas(8) Pair {
  float numbers[2];
};
struct alignas(16) Four {
  float numbers[4];
};

SNUG_DEVICE float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }
SNUG_DEVICE float decay_of(float exponent) { return exponent < -40 ? 0 : expf(exponent); }

// A number for each row of the matrix, in shared memory, which each lane reads with four loads.
template <uint32_t kLanes>
struct RowNumbers {
  Four fours[kLaneRows / 4][kLanes];

  SNUG_DEVICE void store(const float (&own)[kLaneRows]) {
    SNUG_UNROLL
    for (size_t i = 0; i < kLaneRows; i += 4)
      fours[i / 4][thread_number() % kLanes] = {{own[i], own[i + 1], own[i + 2], own[i + 3]}};
  }
  SNUG_DEVICE void load(float (&own)[kLaneRows]) const {
    SNUG_UNROLL
    for (uint32_t i = 0; i < kLaneRows; i += 4) {
      const Four four = fours[i / 4][thread_number() % kLanes];
      SNUG_UNROLL
      for (uint32_t j = 0; j < 4; ++j) own[i + j] = four.numbers[j];
    }
  }
};

// All that one token brings to a block's columns of one head.
template <Rule kRule, uint32_t kLanes>
struct Prepared {
  static constexpr uint32_t kColumns = rule_columns(kLanes);
  static constexpr uint32_t kAtOnce = kHalfThreads / kLanes;

  RowNumbers<kLanes> lists[kRule == Rule::delta_by_key ? 3 : 2];  // The query, the key and any decays.
  Pair values[kColumns / 2];
  float decay, strength;

  // By kLanes neighbouring lanes. The whole warp must call it.
  SNUG_DEVICE void make(const RuleArguments& in, uint32_t row, uint32_t head, uint32_t first_column) {
    const uint32_t lane = thread_number() % kLanes;
    const uint32_t key_head =
        in.keys_take_turns != 0 ? head % in.key_heads : head / (in.heads / in.key_heads);
    const float* const x = in.x.data + size_t{row} * in.x.stride;
    const auto step_at = [&](uint32_t index) { return read(in.steps, row, index) + in.biases[index]; };
    const auto decay_after = [&, rate = in.rates[head]](float step) {
      return decay_of(in.least_exponent != 0 ? in.least_exponent * logistic(-rate * step)
                                             : rate * softplus(step));
    };

    // Every read comes before the first shuffle, so that they are in flight together.
    float own[2][kLaneRows];
    SNUG_UNROLL
    for (uint32_t i = 0; i < 2 * kLaneRows; ++i) {
      const uint32_t index = lane + i % kLaneRows * kLanes;
      const uint32_t first = (i < kLaneRows ? in.first_query : in.first_key) + key_head * in.key_width;
      own[i / kLaneRows][i % kLaneRows] = index < in.key_width ? x[first + index] : 0;
    }
    SNUG_UNROLL
    for (uint32_t i = 0; i < kColumns; i += kLanes) {
      const uint32_t column = first_column + i + lane;
      if (i + lane < kColumns)
        values[(i + lane) / 2].numbers[lane % 2] =
            column < in.value_width ? x[in.first_value + head * in.value_width + column] : 0;
    }
    if constexpr (kRule == Rule::scan) {
      const float step = smaller(larger(softplus(step_at(head)), in.least_step), in.most_step);
      if (lane == 0) decay = decay_of(in.rates[head] * step);
      if (lane == 0) strength = step;
    } else if (lane == 0) {
      decay = kRule == Rule::delta ? decay_after(step_at(head)) : 1;
      strength = logistic(read(in.strengths, row, head));
    }

    SNUG_UNROLL
    for (uint32_t list = 0; list < 2; ++list) {
      if constexpr (kRule != Rule::scan) {
        float squares = 0;
        SNUG_UNROLL
        for (const float number : own[list]) squares = fmaf(number, number, squares);
        const float length = list == 0 ? 1 / sqrtf(static_cast<float>(in.key_width)) : 1;
        const float factor = length / sqrtf(across_lanes<kLanes>(squares, Sum()) + 1e-6F);
        SNUG_UNROLL
        for (float& number : own[list]) number *= factor;
      }
      lists[list].store(own[list]);
    }
    if constexpr (kRule == Rule::delta_by_key) {
      SNUG_UNROLL_BY(4)
      for (uint32_t i = 0; i < kLaneRows; ++i)
        lists[2].fours[i / 4][lane].numbers[i % 4] =
            decay_after(step_at(head * in.key_width + smaller(lane + i * kLanes, in.key_width - 1)));
    }
  }
};

// A lane's rows of two columns of a head's matrix. No column depends on another.
template <Rule kRule, uint32_t kLanes>
class Columns {
 public:
  SNUG_DEVICE Columns(const RuleArguments& in, uint32_t head, uint32_t first_column)
      : in_(in), head_(head), column_(first_column + thread_number() / kLanes * 2) {}

  SNUG_DEVICE void load(uint32_t page) {
    const Pair* const from = place_in(page);
    SNUG_UNROLL
    for (uint32_t i = 0; i < kLaneRows; ++i)
      rows_[i] = from != nullptr && row_of(i) < in_.key_width ? from[row_of(i)] : Pair{};
  }

  SNUG_DEVICE void store(uint32_t page) const {
    Pair* const to = place_in(page);
    SNUG_UNROLL
    for (uint32_t i = 0; i < kLaneRows; ++i) {
      if (to != nullptr && row_of(i) < in_.key_width) to[row_of(i)] = rows_[i];
    }
  }

  SNUG_DEVICE void step(const Prepared<kRule, kLanes>& token, uint32_t row) {
    float factors[kLaneRows];
    if constexpr (kRule == Rule::delta_by_key) {
      token.lists[2].load(factors);
      SNUG_UNROLL
      for (uint32_t i = 0; i < 2 * kLaneRows; ++i) rows_[i / 2].numbers[i % 2] *= factors[i / 2];
    }
    const float decay = kRule == Rule::delta_by_key ? 1 : token.decay;
    const Pair values = token.values[thread_number() / kLanes];
    token.lists[1].load(factors);
    const Pair known = kRule == Rule::scan ? Pair{} : times(factors);
    SNUG_UNROLL
    for (uint32_t c = 0; c < 2; ++c) {
      const float unknown =
          kRule == Rule::scan ? values.numbers[c] : values.numbers[c] - known.numbers[c] * decay;
      const float change = unknown * token.strength;
      SNUG_UNROLL
      for (uint32_t i = 0; i < kLaneRows; ++i)
        rows_[i].numbers[c] = fmaf(change, factors[i], rows_[i].numbers[c] * decay);
    }
    token.lists[0].load(factors);
    const Pair sums = times(factors);
    const uint32_t lane = thread_number() % kLanes;
    if (lane >= 2 || column_ + lane >= in_.value_width) return;
    float result = lane == 0 ? sums.numbers[0] : sums.numbers[1];
    if constexpr (kRule == Rule::scan) result += (lane == 0 ? values.numbers[0] : values.numbers[1]) * skip_;
    write(in_.out, row, head_ * in_.value_width + column_ + lane, result);
  }

 private:
  [[nodiscard]] SNUG_DEVICE static uint32_t row_of(uint32_t index) {
    return thread_number() % kLanes + index * kLanes;
  }

  [[nodiscard]] SNUG_DEVICE Pair* place_in(uint32_t page) const {
    return reinterpret_cast<Pair*>(
        floats_in(in_.state, column_ < in_.value_width ? page : kNone,
                  size_t{head_} * in_.head_floats + size_t{column_} * in_.key_width));
  }

  // Each column has two chains of sums, since the next token waits for them.
  [[nodiscard]] SNUG_DEVICE Pair times(const float (&factors)[kLaneRows]) const {
    float sums[2][2] = {};
    SNUG_UNROLL
    for (uint32_t i = 0; i < 2 * kLaneRows; ++i)
      sums[i % 2][i / 2 % 2] = fmaf(rows_[i / 2].numbers[i % 2], factors[i / 2], sums[i % 2][i / 2 % 2]);
    Pair all = {{sums[0][0] + sums[0][1], sums[1][0] + sums[1][1]}};
    SNUG_UNROLL
    for (uint32_t distance = 1; distance < kLanes; distance *= 2) {
      SNUG_UNROLL
      for (float& sum : all.numbers) sum += shuffle(sum, lane_number() ^ distance);
    }
    return all;
  }

  const RuleArguments& in_;
  uint32_t head_;
  uint32_t column_;
  float skip_ = kRule == Rule::scan ? in_.skips[head_] : 0;
  Pair rows_[kLaneRows] = {};
};

// Half of the warps keep some columns of one head's matrix in registers through all of a sequence's tokens.
// The other half prepare the next few tokens meanwhile.
template <Rule kRule, uint32_t kLanes>
SNUG_KERNEL(2 * kHalfThreads, 2)
apply_rule(SNUG_ARGUMENTS RuleArguments in) {
  using Token = Prepared<kRule, kLanes>;
  static_assert(Token::kColumns == 2 * kHalfThreads / kLanes);
  let_next_kernel_start();
  if (block_x() >= in.pass->sequences) {
    if (block_x() == 0) wait_for_previous_kernel();
    return;
  }
  const RecurrentSegment segment = in.pass->recurrent[block_x()];
  const uint32_t head = block_y() % in.heads;
  const uint32_t first_column = block_y() / in.heads * Token::kColumns;
  const bool prepares = thread_number() >= kHalfThreads;
  Columns<kRule, kLanes> columns(in, head, first_column);
  // An earlier pass wrote the state, so it can be read while the previous kernel still runs.
  if (!prepares) columns.load(segment.from_page);
  wait_for_previous_kernel();

  auto* const ring = reinterpret_cast<Token*>(shared_memory());
  for (uint32_t end = 0; end < segment.tokens + Token::kAtOnce; end += Token::kAtOnce) {
    if (prepares) {
      const uint32_t token = end + (thread_number() - kHalfThreads) / kLanes;
      if (token - lane_number() / kLanes < segment.tokens)
        ring[token % (2 * Token::kAtOnce)].make(in, segment.first_row + smaller(token, segment.tokens - 1),
                                                head, first_column);
      // So the compiler need keep no registers for them through this branch.
      columns.load(kNone);
    } else if (end > 0) {
      for (uint32_t token = end - Token::kAtOnce; token < smaller(end, segment.tokens); ++token) {
        columns.step(ring[token % (2 * Token::kAtOnce)], segment.first_row + token);
        if (token + 1 == segment.snapshot_after) columns.store(segment.snapshot_page);
      }
    }
    sync_block();
  }
  if (!prepares) columns.store(segment.to_page);
}

template <Rule kRule, uint32_t kLanes>
Kernel<RuleArguments> kernel_with() {
  using Token = Prepared<kRule, kLanes>;
  return {apply_rule<kRule, kLanes>, 2 * kHalfThreads, 2 * Token::kAtOnce * uint32_t{sizeof(Token)}};
}

template <Rule kRule>
Kernel<RuleArguments> kernel_for(uint32_t key_width) {
  return rule_lanes(key_width) == 8 ? kernel_with<kRule, 8>() : kernel_with<kRule, 32>();
}

}  // namespace

Kernel<ConvolveArguments> convolve_kernel() { return {convolve, kConvolveColumns}; }

Kernel<RuleArguments> rule_kernel(Rule rule, uint32_t key_width) {
  if (rule == Rule::scan) return kernel_for<Rule::scan>(key_width);
  return rule == Rule::delta ? kernel_for<Rule::delta>(key_width) : kernel_for<Rule::delta_by_key>(key_width);
}

}  // namespace snug::cuda
