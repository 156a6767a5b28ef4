#pragma once

#include "plan/gpu_plan.h"

// Where multi-token prediction layers can draft, and recurrent layers can guess.
namespace snug {

// An assumption, for planning. DeepSeek-V3's report gives 85 to 90% for the first guess, and later ones are
// worse.
inline constexpr double kMtpAgreement = 0.75;

// False for a recurrent model under ggml.
bool can_take_guesses_back(const ModelDescription& model, const GpuRequest& gpus);
// On the CPU and on snug's own kernels, without tensor parallelism.
bool can_use_mtp(const ModelDescription& model, const GpuRequest& gpus);
// A draft on a GPU reads its weights where they lie. Nor may it leave the GPU so short that the CPU must
// help, which would change the answer's bits.
bool runs_mtp(const GpuPlan& plan);

}  // namespace snug
