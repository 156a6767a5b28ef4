#pragma once

#include "advise/model_facts.h"
#include "api/planning/sizing.h"

namespace snug::advise {

// Counts the model's own adapter, if it has one, and those in `options`. One on the Hub is downloaded.
void add_adapters(ModelFacts& facts, const std::vector<AdapterOption>& options, Reporter& reporter);

}  // namespace snug::advise
