#pragma once

#include "base/reporter.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/config.h"
#include "graph/description.h"

namespace snug {

// Describes the model that `config` defines, with its weights found in `checkpoint`. With none, the
// description is good for planning but says nothing of where the weights are. A vision tower is left out
// unless it is asked for, and then refused if snug lacks it. With `pools`, a model that could generate is
// described as an embedder or a reranker.
ModelDescription describe_model(const Config& config, const Checkpoint* checkpoint, Reporter& reporter,
                                bool with_tower = false, bool pools = false);

}  // namespace snug
