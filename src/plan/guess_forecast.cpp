#include "plan/guess_forecast.h"

#include <cmath>

#include "plan/copy_bits.h"

namespace snug {

double draft_bits(const ModelDescription& model) {
  return model.drafts_from_top_bytes ? 8 : size_of_copy(model).bits_per_weight;
}

// Top bytes spend half their bits on the exponent, and so do no better than a copy in 6.5.
double agreement(const ModelDescription& model) {
  return model.drafts_from_top_bytes ? 0.963 : 1 - 0.1 * std::pow(0.55, draft_bits(model) - 4.5);
}

GuessForecast forecast_guessing(const PassCost& check, const PassCost& draft, double chance,
                                uint32_t sequences, uint32_t logit_rows) {
  const double plain_seconds = check.seconds(sequences);
  GuessForecast best{0, chance, draft.seconds(sequences), plain_seconds, plain_seconds};
  double tokens = 1;
  for (uint32_t guesses = 1; guesses <= kMostGuesses && sequences * (guesses + 1) <= logit_rows; ++guesses) {
    tokens += std::pow(chance, guesses);
    const double check_seconds = check.seconds(size_t{sequences} * (guesses + 1));
    const double token_seconds = (check_seconds + guesses * best.draft_seconds) / tokens;
    if (token_seconds < best.token_seconds)
      best = {guesses, chance, best.draft_seconds, check_seconds, token_seconds};
  }
  return best;
}

}  // namespace snug
