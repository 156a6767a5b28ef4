#pragma once

#include "advise/model_facts.h"
#include "api/planning/sizing.h"

namespace snug::advise {

// Counts the model's own adapter, if it has one, and those in `options`. One on the Hub is downloaded.
// Returns what a server holds for the tokenizers and templates of the named ones.
uint64_t add_adapters(ModelFacts& facts, const ModelOptions& options, Reporter& reporter);

}  // namespace snug::advise
