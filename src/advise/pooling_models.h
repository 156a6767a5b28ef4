#pragma once

#include "advise/model_facts.h"
#include "api/planning/sizing.h"

namespace snug::advise {

// Applies --runner to the model, and adds those of --embedder and --reranker as its side models.
void add_pooling_models(const ModelOptions& options, ModelFacts& model, Reporter& reporter);

}  // namespace snug::advise
