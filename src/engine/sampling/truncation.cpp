#include "engine/sampling/truncation.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/sampling/logit_scan.h"

namespace snug {
namespace {

constexpr float kLeftOut = -std::numeric_limits<float>::infinity();

// The softmax of some logits at a temperature.
class Distribution {
 public:
  Distribution(std::span<const float> logits, double temperature)
      : logits_(logits),
        temperature_(temperature),
        highest_(highest_of(logits)),
        log_total_(std::log(total_weight(logits, highest_, temperature))) {}

  [[nodiscard]] double logprob(float logit) const {
    return (double{logit} - highest_) / temperature_ - log_total_;
  }
  [[nodiscard]] double logit_at(double probability) const {
    return highest_ + temperature_ * (std::log(probability) + log_total_);
  }
  // Too unlikely to change any sum.
  [[nodiscard]] bool is_negligible(float logit) const { return logprob(logit) < -40; }
  [[nodiscard]] double entropy_of(float logit) const {
    return is_negligible(logit) ? 0 : -std::exp(logprob(logit)) * logprob(logit);
  }
  [[nodiscard]] double entropy() const {
    double sum = 0;
    for (const float logit : logits_) sum += entropy_of(logit);
    return sum;
  }

 private:
  std::span<const float> logits_;
  double temperature_;
  float highest_;
  double log_total_;
};

// Best first.
std::span<float> highest_few(std::span<const float> logits, size_t count, std::span<float> spare) {
  const std::span<float> few = spare.first(std::min(count, logits.size()));
  std::ranges::partial_sort_copy(logits, few, std::greater());
  return few;
}

void leave_out_below(std::span<float> logits, double cutoff, size_t least_kept, std::span<float> spare) {
  cutoff = std::min<double>(cutoff, highest_few(logits, least_kept, spare).back());
  std::ranges::replace_if(logits, [&](float logit) { return logit < cutoff; }, kLeftOut);
}

// The likeliest tokens, up to a share of the entropy of the best hundred.
float top_h_cutoff(std::span<const float> logits, double temperature, double share, std::span<float> spare) {
  const std::span<const float> best = highest_few(logits, 100, spare);
  const Distribution distribution(best, temperature);
  double left = share * distribution.entropy();
  size_t count = 0;
  for (; count < best.size(); ++count) {
    left -= distribution.entropy_of(best[count]);
    if (left < 0) break;
  }
  return best[std::max<size_t>(count, 1) - 1];
}

// Keeps the tokens whose surprise is nearest to the entropy, until they have this probability together.
void keep_typical(std::span<float> logits, double temperature, double mass, size_t least_kept,
                  std::span<float> spare) {
  const Distribution distribution(logits, temperature);
  const double entropy = distribution.entropy();
  const auto distance = [&](float logit) { return std::abs(distribution.logprob(logit) + entropy); };
  const auto is_further = [&](float left, float right) { return distance(left) > distance(right); };
  auto end = std::remove_copy_if(logits.begin(), logits.end(), spare.begin(),
                                 [&](float logit) { return distribution.is_negligible(logit); });
  std::make_heap(spare.begin(), end, is_further);
  for (size_t count = 0; end != spare.begin() && (mass > 0 || count < least_kept); ++count) {
    std::pop_heap(spare.begin(), end--, is_further);
    mass -= std::exp(distribution.logprob(*end));
  }
  std::ranges::replace_if(logits, [&](float logit) { return is_further(logit, *end); }, kLeftOut);
}

}  // namespace

float find_cutoff(std::span<const float> logits, float highest, const Sampling& sampling,
                  std::span<float> spare) {
  const auto weight_of = [&](float logit) {
    return std::exp((double{logit} - highest) / sampling.temperature);
  };
  float cutoff = std::numeric_limits<float>::lowest();
  if (sampling.top_k > 0 && sampling.top_k < logits.size()) {
    cutoff = std::max(cutoff, highest_few(logits, sampling.top_k, spare).back());
  }
  if (sampling.top_p < 1) {
    auto end = std::copy_if(logits.begin(), logits.end(), spare.begin(),
                            [&](float logit) { return logit >= cutoff; });
    const double total = total_weight({spare.begin(), end}, highest, sampling.temperature);
    // Tokens below this weigh, all together, less than half of what the nucleus leaves out.
    const double least_weight = (1 - sampling.top_p) * total / static_cast<double>(2 * logits.size());
    const double least_logit = highest + sampling.temperature * std::log(least_weight);
    end = std::remove_if(spare.begin(), end, [&](float logit) { return logit < least_logit; });
    // A heap, because the nucleus is usually a few tokens of very many.
    std::make_heap(spare.begin(), end);
    double kept = 0;
    do {
      std::pop_heap(spare.begin(), end--);
      cutoff = *end;
      kept += weight_of(cutoff);
    } while (end != spare.begin() && kept < sampling.top_p * total);
  }
  if (sampling.min_p > 0) {
    cutoff = std::max(cutoff, static_cast<float>(highest + sampling.temperature * std::log(sampling.min_p)));
  }
  return cutoff;
}

void truncate(std::span<float> logits, const Sampling& sampling, const TokenRules& rules, size_t least_kept,
              std::span<float> spare) {
  const double temperature = sampling.temperature;
  if (rules.top_h > 0)
    leave_out_below(logits, top_h_cutoff(logits, temperature, rules.top_h, spare), 1, spare);
  leave_out_below(logits, find_cutoff(logits, highest_of(logits), sampling, spare), least_kept, spare);
  if (rules.typical_p < 1) keep_typical(logits, temperature, rules.typical_p, least_kept, spare);
  if (rules.epsilon_cutoff > 0)
    leave_out_below(logits, Distribution(logits, temperature).logit_at(rules.epsilon_cutoff), least_kept,
                    spare);
  if (rules.eta_cutoff > 0) {
    const Distribution distribution(logits, temperature);
    const double least =
        std::min(rules.eta_cutoff, std::sqrt(rules.eta_cutoff) * std::exp(-distribution.entropy()));
    leave_out_below(logits, distribution.logit_at(least), least_kept, spare);
  }
}

}  // namespace snug
