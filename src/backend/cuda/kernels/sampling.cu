// A block answers one row's query, as engine/sampling does on the processor. Sums are in a fixed order or of
// integers, so an answer does not depend on what else is in the pass.

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/simt.h"
#include "backend/noise.h"

namespace snug::cuda {
namespace {

constexpr uint32_t kThreads = 1024;
constexpr uint32_t kBins = 2048;
constexpr uint32_t kSeen = 1U << 31;

// Ordered as the numbers are.
SNUG_DEVICE uint32_t key_of(float value) {
  const uint32_t bits = bits_of(value + 0.0F);
  return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}
SNUG_DEVICE float value_of(uint32_t key) { return float_of(key >> 31 != 0 ? key & 0x7fffffff : ~key); }

// Of equals, the first token ranks highest.
SNUG_DEVICE uint64_t rank_of(float value, uint32_t token) { return uint64_t{key_of(value)} << 32 | ~token; }
SNUG_DEVICE float value_in(uint64_t rank) { return value_of(static_cast<uint32_t>(rank >> 32)); }
SNUG_DEVICE uint32_t token_in(uint64_t rank) { return ~static_cast<uint32_t>(rank); }

struct Row {
  const float* logits;
  uint32_t width;

  // Several are read before any is used, so that the reads are in flight together.
  template <typename Visit>
  SNUG_DEVICE void for_each(const Visit& visit) const {
    constexpr uint32_t kAtOnce = 8;
    for (uint32_t first = thread_number(); first < width; first += kAtOnce * kThreads) {
      float values[kAtOnce];
      SNUG_UNROLL
      for (uint32_t i = 0; i < kAtOnce; ++i)
        values[i] = first + i * kThreads < width ? logits[first + i * kThreads] : 0;
      SNUG_UNROLL
      for (uint32_t i = 0; i < kAtOnce; ++i) {
        if (first + i * kThreads < width) visit(first + i * kThreads, values[i]);
      }
    }
  }

  [[nodiscard]] SNUG_DEVICE uint64_t best_below(uint64_t limit) const {
    uint64_t best = 0;
    for_each([&](uint32_t token, float logit) {
      if (rank_of(logit, token) < limit) best = larger(best, rank_of(logit, token));
    });
    return across_block<kThreads>(best, Highest());
  }
};

// Each bin is a sum in two halves, since shared memory adds only 32 bits at once.
struct Histogram {
  uint32_t low[kBins], high[kBins];
  uint64_t lanes[32];
  uint64_t wanted;
  uint32_t prefix;

  SNUG_DEVICE void add(uint32_t bin, uint32_t weight) {
    if (atomic_add(&low[bin], weight) + weight < weight) atomic_add(&high[bin], 1);
  }
  [[nodiscard]] SNUG_DEVICE uint64_t at(uint32_t bin) const { return uint64_t{high[bin]} << 32 | low[bin]; }

  // For one thread: goes down from the highest bin until it has `wanted`.
  SNUG_DEVICE uint32_t descend() {
    uint32_t lane = 31;
    for (; lane > 0 && lanes[lane] < wanted; --lane) wanted -= lanes[lane];
    uint32_t bin = (lane + 1) * (kBins / 32) - 1;
    for (; bin > 0 && at(bin) < wanted; --bin) wanted -= at(bin);
    return bin;
  }
};

// The highest logit at and above which the weights add up to wanted_of(their total). It finds 11 bits at a
// time.
template <typename Weigh, typename Want>
SNUG_DEVICE float find_cutoff(const Row& row, const Weigh& weight_of, const Want& wanted_of) {
  Histogram& histogram = *reinterpret_cast<Histogram*>(shared_memory() + kReductionBytes);
  uint32_t prefix = 0;
  for (uint32_t known_bits = 0; known_bits < 32; known_bits += 11) {
    const uint32_t bits = smaller(11U, 32 - known_bits);
    const uint32_t shift = 32 - known_bits - bits;
    for (uint32_t bin = thread_number(); bin < kBins; bin += kThreads)
      histogram.low[bin] = histogram.high[bin] = 0;
    sync_block();
    row.for_each([&](uint32_t /*token*/, float logit) {
      const uint32_t bin = (key_of(logit) >> shift) - (prefix << bits);
      const uint32_t weight = bin < 1U << bits ? weight_of(logit) : 0;
      if (weight != 0) histogram.add(bin, weight);
    });
    sync_block();
    if (warp_number() == 0) {
      uint64_t sum = 0;
      // Staggered, so that the lanes read different banks.
      for (uint32_t i = 0; i < kBins / 32; ++i)
        sum += histogram.at(lane_number() * (kBins / 32) + (i + lane_number()) % (kBins / 32));
      histogram.lanes[lane_number()] = sum;
      sync_warp();
      sum = across_lanes(sum, [](uint64_t a, uint64_t b) { return a + b; });
      if (lane_number() == 0) {
        if (known_bits == 0) histogram.wanted = smaller(larger<uint64_t>(wanted_of(sum), 1), sum);
        histogram.prefix = prefix << bits | histogram.descend();
      }
    }
    sync_block();
    prefix = histogram.prefix;
  }
  return value_of(prefix);
}

// Writes the logits with the penalties, biases and masks applied. First `steered` counts each token.
SNUG_DEVICE void steer(const SampleArguments& in, const RowQuery& query, const Row& row, float* steered) {
  auto* const counts = reinterpret_cast<uint32_t*>(steered);
  const bool penalises = query.counted_length + query.history_length > 0;
  if (penalises) {
    for (uint32_t token = thread_number(); token < row.width; token += kThreads) counts[token] = 0;
    sync_block();
    for (uint32_t i = thread_number(); i < query.counted_length; i += kThreads)
      counts[query.counted[i].token] = kSeen | query.counted[i].in_answer;
    sync_block();
    for (uint32_t i = thread_number(); i < query.history_length; i += kThreads) {
      const uint32_t token = i + 1 == query.history_length && query.own_row != kNone
                                 ? in.tokens[query.own_row]
                                 : query.history[i];
      atomic_or(&counts[token], kSeen);
      if (i >= query.answer_start) atomic_add(&counts[token], 1);
    }
    sync_block();
  }
  row.for_each([&](uint32_t token, float logit) {
    const uint32_t count = penalises ? counts[token] : 0;
    if (count != 0)
      logit =
          limited(logit < 0 ? logit * query.repetition_penalty : logit / query.repetition_penalty, FLT_MAX);
    if (count > kSeen)
      logit -= query.presence_penalty + query.frequency_penalty * static_cast<float>(count - kSeen);
    const bool is_allowed = query.allowed == nullptr || (query.allowed[token / 64] >> token % 64 & 1) != 0;
    steered[token] = is_allowed ? logit : -INFINITY;
  });
  // From here on a token is touched only by its own thread. One that is masked stays below one that is
  // banned.
  const auto is_own = [&](uint32_t token) {
    return token < row.width && token % kThreads == thread_number();
  };
  for (uint32_t i = 0; i < query.bias_count; ++i) {
    if (is_own(query.biases[i].token)) steered[query.biases[i].token] += query.biases[i].bias;
  }
  for (uint32_t i = 0; i < query.banned_count; ++i) {
    if (is_own(query.banned[i])) steered[query.banned[i]] = smaller(steered[query.banned[i]], -FLT_MAX);
  }
}

// -log(-log(u)). The winners have u close to 1, where only its distance from 1 keeps its digits.
SNUG_DEVICE float gumbel_noise(uint64_t bits) {
  const bool is_high = bits >> 63 != 0;
  const float small = (static_cast<float>((is_high ? ~bits : bits) >> 12) + 0.5F) * 0x1p-52F;
  return -logf(is_high ? -log1pf(-small) : -logf(small));
}

// The two highest scores that one thread has seen, as ranks.
struct Leaders {
  uint64_t first = rank_of(-INFINITY, 0);
  uint64_t second = first;

  SNUG_DEVICE void enter(float score, uint32_t token) {
    second = larger(second, smaller(first, rank_of(score, token)));
    first = larger(first, rank_of(score, token));
  }
};

SNUG_DEVICE Leaders draw(const RowQuery& query, const Row& row, float highest) {
  const auto gap_of = [&](float logit) { return (logit - highest) * query.inverse_temperature; };
  float cutoff = -FLT_MAX;
  if (query.top_k > 0 && query.top_k < row.width)
    cutoff = larger(cutoff, find_cutoff(
                                row, [](float /*logit*/) { return 1U; },
                                [&](uint64_t /*total*/) { return uint64_t{query.top_k}; }));
  if (query.top_p < 1) {
    cutoff = find_cutoff(
        row,
        [&](float logit) {
          return logit < cutoff
                     ? 0
                     : static_cast<uint32_t>(rintf(power_of_two(gap_of(logit) * kLog2E) * 0x1p31F));
        },
        [&](uint64_t total) {
          return static_cast<uint64_t>(ceil(static_cast<double>(total) * query.top_p));
        });
  }
  cutoff = larger(cutoff, highest + query.least_gap);
  Leaders own;
  row.for_each([&](uint32_t token, float logit) {
    // The noise lies between -3.7 and 36.8, so a token this far below the likeliest cannot win.
    if (logit < cutoff || gap_of(logit) < -41) return;
    own.enter(gap_of(logit) + gumbel_noise(noise_bits(query.noise_key, token)), token);
  });
  return own;
}

SNUG_DEVICE uint32_t winner_of(const Leaders& own) {
  return token_in(across_block<kThreads>(own.first, Highest()));
}

SNUG_DEVICE bool is_steered(const RowQuery& query) {
  return query.counted_length + query.history_length + query.bias_count + query.banned_count > 0 ||
         query.allowed != nullptr;
}

// A guess needs no log-probability, so a greedy one takes a single sweep.
SNUG_DEVICE void guess(const SampleArguments& in, const RowQuery& query, Row row, float* steered) {
  row.width = smaller(row.width, query.token);
  if (is_steered(query)) {
    steer(in, query, row, steered);
    row.logits = steered;
  }
  Leaders own;
  float damage = 0;  // NaN if any logit is.
  row.for_each([&](uint32_t token, float logit) {
    own.enter(logit, token);
    damage += limited(logit, 1) * 0;
  });
  uint64_t first = across_block<kThreads>(own.first, Highest());
  const bool is_finite = across_block<kThreads>(damage, Sum()) == 0 && fabsf(value_in(first)) <= FLT_MAX;
  const bool draws = is_finite && query.inverse_temperature != 0;
  if (draws) {
    own = draw(query, row, value_in(first));
    first = across_block<kThreads>(own.first, Highest());
  }
  const uint64_t second = across_block<kThreads>(own.first == first ? own.second : own.first, Highest());
  if (thread_number() != 0) return;
  RowResult& result = in.results[query.logit_row];
  result.is_finite = is_finite ? 1 : 0;
  result.choice = {is_finite ? token_in(first) : 0, 0};
  result.lead = (value_in(first) - value_in(second)) / (draws ? query.inverse_temperature : 1);
  in.chosen[query.logit_row] = result.choice.token;
}

SNUG_KERNEL(kThreads, 1) sample(SNUG_ARGUMENTS SampleArguments in) {
  if (!start_block(block_x() < in.pass->query_count)) return;
  const RowQuery& query = in.pass->queries[block_x()];
  const size_t offset = size_t{query.logit_row} * in.width;
  const Row row{in.logits + offset, in.width};
  if (query.kind == RowQuery::Kind::guess) return guess(in, query, row, in.steered + offset);
  RowResult& result = in.results[query.logit_row];
  const bool writes = thread_number() == 0;

  uint64_t best = row.best_below(UINT64_MAX);
  const float highest = value_in(best);
  float sum = 0;
  row.for_each([&](uint32_t /*token*/, float logit) { sum += power_of_two((logit - highest) * kLog2E); });
  sum = across_block<kThreads>(sum, Sum());
  const auto choice_of = [&](uint32_t token) {
    return RowChoice{token, row.logits[token] - highest - logf(sum)};
  };
  // Any logit that is infinitely high or no number makes the sum none.
  const bool is_finite = sum >= 1;
  if (writes) result.is_finite = is_finite ? 1 : 0;
  if (writes) in.chosen[query.logit_row] = 0;
  if (!is_finite) return;

  uint64_t next = best;
  for (uint32_t place = 0; place < query.top_count; ++place) {
    if (place > 0) next = row.best_below(next);
    if (writes) result.top[place] = choice_of(token_in(next));
  }
  uint32_t token = query.token;
  if (query.kind == RowQuery::Kind::choice) {
    Row steered = row;
    if (is_steered(query)) {
      steer(in, query, row, in.steered + offset);
      steered.logits = in.steered + offset;
      best = steered.best_below(UINT64_MAX);
    }
    token = query.inverse_temperature == 0 ? token_in(best) : winner_of(draw(query, steered, value_in(best)));
  }
  if (writes) result.choice = choice_of(token);
  if (writes) in.chosen[query.logit_row] = token;
}

}  // namespace

Kernel<SampleArguments> sample_kernel() {
  return {sample, kThreads, kReductionBytes + uint32_t{sizeof(Histogram)}};
}

}  // namespace snug::cuda
