#pragma once

#include "plan/speculation.h"

namespace snug {

// The bits of each weight that the model's draft of itself reads, scales included.
double draft_bits(const ModelDescription& model);
// The share of tokens on which that draft agrees with the model, as measured on a trained one.
double agreement(const ModelDescription& model);
// The same for a small model of its family.
inline constexpr double kDraftModelAgreement = 0.7;

// For so many sequences at once, with the number of guesses that makes a token fastest. That may be none.
GuessForecast forecast_guessing(const PassCost& check, const PassCost& draft, double chance,
                                uint32_t sequences, uint32_t logit_rows);

}  // namespace snug
