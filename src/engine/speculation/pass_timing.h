#pragma once

#include "engine/runner.h"

namespace snug {

// For benchmarks, while no request is under way. Both start after a made-up prompt of so many tokens.

// One of a run of so many passes that each guess a token, as the speculator makes them.
double time_draft_pass(Runner& runner, Part part, uint32_t prompt_tokens, uint32_t guesses);
// A pass that checks so many guesses.
double time_check_pass(Runner& runner, uint32_t prompt_tokens, uint32_t guesses);

}  // namespace snug
