#pragma once

#include <memory>
#include <string>
#include <vector>

#include "api/planning/sizing.h"
#include "backend/survey.h"

// Whose kernels a GPU runs: snug's own for CUDA, or ggml's.
namespace snug {

// As SNUG_BACKEND says. By default only under emulation, until they have passed their tests on hardware.
bool wants_own_kernels();

// Of those built in, the ones to try in turn. Refuses a wish for one that is not.
std::vector<const gpu::Driver*> choose_drivers();
// Why no GPU can be used when there are none to try, and what to do about it.
std::string why_no_driver();

// Also for a back end that is not built in.
std::shared_ptr<const GpuCosts> costs_of(bool own_kernels, const ModelOptions& options);
// Whether the GPUs hold all the matrices, beside a short sequence.
bool holds_every_matrix(const ModelDescription& model, const GpuRequest& gpus);
// Why GPUs that were opened for a model's text cannot take its vision tower too, or nothing.
std::string why_no_tower_on(const GpuRequest& gpus, const ModelDescription& with_tower);

gpu::MachineSurvey survey_gpus(const gpu::Driver& driver, const std::vector<PresentGpu>& present,
                               const ModelOptions& options);

}  // namespace snug
