#pragma once

#include "cli/commands.h"

namespace snug::cli {

// `snug run` with an embedder, a classifier or a reranker.
void run_pooling_model(const RunCommand& command, Model& model, Terminal& terminal);

}  // namespace snug::cli
