#include "engine/sampling/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "backend/noise.h"
#include "base/error.h"
#include "engine/sampling/logit_scan.h"

namespace snug {
namespace {

// Strictly between 0 and 1.
double uniform(uint64_t bits) { return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52; }

double log_sum_exp(std::span<const float> logits, float highest) {
  const double sum = total_weight(logits, highest);
  if (!std::isfinite(sum) || !std::isfinite(highest)) fail_for_scores();
  return highest + std::log(sum);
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
    race.enter(token, gap / temperature - std::log(-std::log(uniform(bits))));
  }
  return {race.best, (race.best_score - race.second_score) * temperature};
}

}  // namespace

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
  if (!query.top.empty()) score(logits, 0, query.top);
  return {.choice = choose(logits, query.history, query.sampling, query.steering)};
}

Choice Sampler::choose(std::span<float> logits, std::span<const TokenId> history, const Sampling& sampling,
                       const Steering& steering) {
  const double normaliser = log_sum_exp(logits, highest_of(logits));
  const std::span<const float> unmodified = modify(logits, history, sampling, steering) ? original_ : logits;
  const TokenId token = pick(logits, history.size(), sampling).token;
  return {token, static_cast<float>(unmodified[token] - normaliser)};
}

std::optional<Guess> Sampler::guess(std::span<float> logits, std::span<const TokenId> history,
                                    const Sampling& sampling, const Steering& steering) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) return std::nullopt;
  modify(logits, history, sampling, steering);
  return pick(logits, history.size(), sampling);
}

bool Sampler::modify(std::span<float> logits, std::span<const TokenId> history, const Sampling& sampling,
                     const Steering& steering) {
  const Penalties& penalties = steering.penalties;
  if (sampling.repetition_penalty == 1 && penalties.presence == 0 && penalties.frequency == 0 &&
      steering.biases.empty() && steering.banned.empty() && steering.allowed.empty())
    return false;
  std::ranges::copy(logits, original_.begin());
  constexpr double kLargest = std::numeric_limits<float>::max();
  for (const TokenId token : history) {
    const double logit = original_[token];
    const double penalised =
        logit < 0 ? logit * sampling.repetition_penalty : logit / sampling.repetition_penalty;
    logits[token] = static_cast<float>(std::clamp(penalised, -kLargest, kLargest));
  }
  steer(logits, history, steering);
  return true;
}

Guess Sampler::pick(std::span<const float> logits, size_t position, const Sampling& sampling) {
  if (sampling.temperature != 0) {
    const float highest = highest_of(logits);
    return draw(logits, highest, find_cutoff(logits, highest, sampling), sampling.temperature,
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

void Sampler::steer(std::span<float> logits, std::span<const TokenId> history, const Steering& steering) {
  const std::span<const TokenId> answer = history.subspan(steering.answer_start);
  const Penalties& penalties = steering.penalties;
  const double each =
      penalties.frequency / (penalties.frequency_is_share ? static_cast<double>(answer.size()) : 1);
  std::vector<float>& counts = spare_;
  for (const TokenId token : answer) counts[token] = 0;
  for (const TokenId token : answer) ++counts[token];
  for (const TokenId token : answer) {
    if (counts[token] > 0) logits[token] -= static_cast<float>(penalties.presence + each * counts[token]);
    counts[token] = 0;
  }
  for (const TokenBias& bias : steering.biases) {
    if (bias.token < logits.size()) logits[bias.token] += bias.bias;
  }
  for (const TokenId token : steering.banned) {
    if (token < logits.size()) logits[token] = std::numeric_limits<float>::lowest();
  }
  // Lower still, so that a banned token is chosen when nothing else is allowed.
  for (size_t word = 0; word < steering.allowed.size(); ++word) {
    for (uint64_t bits = ~steering.allowed[word]; bits != 0; bits &= bits - 1) {
      const size_t token = 64 * word + std::countr_zero(bits);
      if (token < logits.size()) logits[token] = -std::numeric_limits<float>::infinity();
    }
  }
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

float Sampler::find_cutoff(std::span<const float> logits, float highest, const Sampling& sampling) {
  const auto weight_of = [&](float logit) {
    return std::exp((double{logit} - highest) / sampling.temperature);
  };
  float cutoff = std::numeric_limits<float>::lowest();
  if (sampling.top_k > 0 && sampling.top_k < logits.size()) {
    std::partial_sort_copy(logits.begin(), logits.end(), spare_.begin(), spare_.begin() + sampling.top_k,
                           std::greater());
    cutoff = std::max(cutoff, spare_[sampling.top_k - 1]);
  }
  if (sampling.top_p < 1) {
    auto end = std::copy_if(logits.begin(), logits.end(), spare_.begin(),
                            [&](float logit) { return logit >= cutoff; });
    const double total = total_weight({spare_.begin(), end}, highest, sampling.temperature);
    // Tokens below this weigh, all together, less than half of what the nucleus leaves out.
    const double least_weight = (1 - sampling.top_p) * total / static_cast<double>(2 * logits.size());
    const double least_logit = highest + sampling.temperature * std::log(least_weight);
    end = std::remove_if(spare_.begin(), end, [&](float logit) { return logit < least_logit; });
    // A heap, because the nucleus is usually a few tokens of very many.
    std::make_heap(spare_.begin(), end);
    double kept = 0;
    do {
      std::pop_heap(spare_.begin(), end--);
      cutoff = *end;
      kept += weight_of(cutoff);
    } while (end != spare_.begin() && kept < sampling.top_p * total);
  }
  if (sampling.min_p > 0) {
    cutoff = std::max(cutoff, static_cast<float>(highest + sampling.temperature * std::log(sampling.min_p)));
  }
  return cutoff;
}

}  // namespace snug
