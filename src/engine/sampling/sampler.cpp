#include "engine/sampling/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "backend/noise.h"
#include "base/error.h"
#include "engine/sampling/logit_scan.h"
#include "engine/sampling/truncation.h"

namespace snug {
namespace {

double log_sum_exp(std::span<const float> logits, float highest) {
  const double sum = total_weight(logits, highest);
  if (!std::isfinite(sum) || !std::isfinite(highest)) fail_for_scores();
  return highest + std::log(sum);
}

void normalise(std::span<float> logits) {
  const double normaliser = log_sum_exp(logits, highest_of(logits));
  for (float& logit : logits) logit = static_cast<float>(logit - normaliser);
}

// The two highest of a series of scores. Of equals, the first leads.
struct Race {
  TokenId best = 0;
  double best_score = -std::numeric_limits<double>::infinity();
  double second_score = -std::numeric_limits<double>::infinity();

  void enter(TokenId token, double score) {
    if (score <= second_score) return;
    second_score = std::min(score, best_score);
    if (score > best_score) best = token;
    best_score = std::max(score, best_score);
  }
};

Guess draw(std::span<const float> logits, float highest, float cutoff, double temperature,
           uint64_t position_key) {
  Race race;
  for (TokenId token = 0; token < logits.size(); ++token) {
    if (logits[token] < cutoff) continue;
    const uint64_t bits = noise_bits(position_key, token);
    const double gap = double{logits[token]} - highest;
    // The noise is below -log(1 - u), which the leading ones bound, so most tokens lose without a logarithm.
    const double most_noise = 0.7 * (std::countl_one(bits) + 1);
    if (gap < (race.second_score - most_noise) * temperature) continue;
    race.enter(token, gap / temperature + gumbel_noise(bits));
  }
  return {race.best, (race.best_score - race.second_score) * temperature};
}

}  // namespace

double gumbel_noise(uint64_t bits) {
  const double uniform = (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;  // Strictly between 0 and 1.
  return -std::log(-std::log(uniform));
}

void fail_for_scores() {
  fail("the model's scores are not finite numbers. Its weights may be damaged; download them again.");
}

Sampler::Sampler(uint32_t vocabulary_size) : spare_(vocabulary_size), original_(vocabulary_size) {}

Result Sampler::answer(std::span<float> logits, const Query& query) {
  using Kind = Query::Kind;
  SNUG_CHECK(query.kind != Kind::later);
  if (query.kind == Kind::values) return {.values = logits};
  if (query.kind == Kind::score) return {.choice = {query.token, score(logits, query.token, query.top)}};
  if (query.kind == Kind::guess) {
    const std::optional<Guess> found = guess(logits.first(std::min<size_t>(logits.size(), query.token_limit)),
                                             query.history, query.sampling, query.steering);
    return found ? Result{.choice = {found->token}, .lead = found->lead} : Result{.is_finite = false};
  }
  fill_top(logits, {}, query.top);
  return {.choice = choose(logits, query.history, query.sampling, query.steering)};
}

Choice Sampler::choose(std::span<float> logits, std::span<const TokenId> history, const Sampling& sampling,
                       const Steering& steering, const JobRules* rules) {
  const double normaliser = log_sum_exp(logits, highest_of(logits));
  const std::span<const float> unmodified =
      modify(logits, history, sampling, steering, rules) ? original_ : logits;
  Sampling rest = sampling;
  if (rules != nullptr && sampling.temperature != 0 && rules->rules.truncates()) {
    truncate(logits, sampling, rules->rules, 1, spare_);
    rest = {.temperature = sampling.temperature, .seed = sampling.seed};
  }
  const TokenId token = pick(logits, history.size(), rest).token;
  return {token, static_cast<float>(unmodified[token] - normaliser)};
}

std::span<const float> Sampler::score_for_beams(std::span<float> logits, const Query& query,
                                                const JobRules& rules, size_t least_kept) {
  normalise(logits);
  modify(logits, query.history, query.sampling, query.steering, &rules);
  if (query.sampling.temperature != 0) {
    truncate(logits, query.sampling, rules.rules, least_kept, spare_);
    for (float& logit : logits) {
      if (logit > kBannedLogit) logit = static_cast<float>(logit / query.sampling.temperature);
    }
  }
  if (rules.rules.renormalize_logits) normalise(logits);
  return original_;
}

std::optional<Guess> Sampler::guess(std::span<float> logits, std::span<const TokenId> history,
                                    const Sampling& sampling, const Steering& steering) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) return std::nullopt;
  modify(logits, history, sampling, steering, nullptr);
  return pick(logits, history.size(), sampling);
}

bool Sampler::modify(std::span<float> logits, std::span<const TokenId> history, const Sampling& sampling,
                     const Steering& steering, const JobRules* rules) {
  const bool is_penalised = penalises(sampling, steering.penalties);
  if (!is_penalised && steering.biases.empty() && steering.banned.empty() && steering.allowed.empty() &&
      rules == nullptr)
    return false;
  std::ranges::copy(logits, original_.begin());
  if (rules != nullptr) rules->apply_before_penalties(logits, history, spare_);
  if (is_penalised) penalise(logits, history, sampling.repetition_penalty, steering);
  for (const TokenBias& bias : steering.biases) {
    if (bias.token < logits.size()) logits[bias.token] += bias.bias;
  }
  for (const TokenId token : steering.banned) {
    if (token < logits.size()) logits[token] = kBannedLogit;
  }
  if (rules != nullptr) rules->apply_after_penalties(logits, history, spare_);
  for (size_t word = 0; word < steering.allowed.size(); ++word) {
    for (uint64_t bits = ~steering.allowed[word]; bits != 0; bits &= bits - 1) {
      const size_t token = 64 * word + std::countr_zero(bits);
      if (token < logits.size()) logits[token] = -std::numeric_limits<float>::infinity();
    }
  }
  return true;
}

Guess Sampler::pick(std::span<const float> logits, size_t position, const Sampling& sampling) {
  if (sampling.temperature != 0) {
    const float highest = highest_of(logits);
    return draw(logits, highest, find_cutoff(logits, highest, sampling, spare_), sampling.temperature,
                noise_key(sampling.seed, position));
  }
  Race race;
  constexpr size_t kStretch = 256;  // Few have a token that could be first or second.
  for (size_t first = 0; first < logits.size(); first += kStretch) {
    const size_t end = std::min(first + kStretch, logits.size());
    if (highest_of(logits.subspan(first, end - first)) <= race.second_score) continue;
    for (auto token = static_cast<TokenId>(first); token < end; ++token) race.enter(token, logits[token]);
  }
  return {race.best, race.best_score - race.second_score};
}

void Sampler::penalise(std::span<float> logits, std::span<const TokenId> history, double repetition_penalty,
                       const Steering& steering) {
  const Penalties& penalties = steering.penalties;
  const auto answer_tokens = static_cast<double>(history.size() - steering.answer_start);
  const double each = penalties.frequency / (penalties.frequency_is_share ? answer_tokens : 1);
  const std::span<const TokenId> uncounted = history.subspan(steering.counted_tokens);
  std::vector<float>& counts = spare_;  // In the answer. Negative once the token has had its penalty.
  for (const TokenId token : uncounted) counts[token] = 0;
  for (const auto [token, in_answer] : steering.counts) counts[token] = static_cast<float>(in_answer);
  for (const TokenId token : history.subspan(std::max(steering.counted_tokens, steering.answer_start)))
    ++counts[token];
  const auto apply = [&](TokenId token) {
    const float count = std::exchange(counts[token], -1);
    if (count >= 0) logits[token] = penalised(logits[token], repetition_penalty);
    if (count > 0) logits[token] -= static_cast<float>(penalties.presence + each * count);
  };
  for (const TokenCount& counted : steering.counts) apply(counted.token);
  std::ranges::for_each(uncounted, apply);
}

void Sampler::fill_top(std::span<const float> logits, std::span<const TokenId> tokens,
                       std::span<Choice> top) {
  if (top.empty()) return;
  if (tokens.empty()) {
    score(logits, 0, top);
    return;
  }
  const double normaliser = log_sum_exp(logits, highest_of(logits));
  std::ranges::transform(tokens, top.begin(), [&](TokenId token) {
    return Choice{token, static_cast<float>(logits[token] - normaliser)};
  });
}

float Sampler::score(std::span<const float> logits, TokenId token, std::span<Choice> top) {
  const double normaliser = log_sum_exp(logits, highest_of(logits));
  std::ranges::fill(top, Choice{0, std::numeric_limits<float>::lowest()});
  for (TokenId other = 0; !top.empty() && other < logits.size(); ++other) {
    if (logits[other] <= top.back().logprob) continue;
    auto place = top.end() - 1;
    for (; place != top.begin() && (place - 1)->logprob < logits[other]; --place) *place = *(place - 1);
    *place = {other, logits[other]};
  }
  for (Choice& choice : top) choice.logprob = static_cast<float>(choice.logprob - normaliser);
  return static_cast<float>(logits[token] - normaliser);
}

}  // namespace snug
