#pragma once

#include "engine/tiny_model.h"

namespace snug {

inline constexpr Workload kScriptWorkload = {.context_tokens = 96,
                                             .encoder_tokens = 48,
                                             .decoder_tokens = 64,
                                             .concurrency = 4,
                                             .logit_rows = 12,
                                             .pass_rows = 48};

// All the logits of a fixed script of passes, with what the command line cannot reach at will: batches,
// scattered and shared pages, snapshots and rolling back.
std::vector<float> play(TinyModel& tiny, const ModelPlan& plan, std::span<gpu::Accelerator* const> gpus);

}  // namespace snug
