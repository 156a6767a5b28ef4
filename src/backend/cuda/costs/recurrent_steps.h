#pragma once

#include <variant>

#include "backend/cuda/costs/buffers.h"

namespace snug::cuda {

// With the bias and the activation that follow it.
struct ConvolveStep {
  Convolve action;
  View x;
  std::optional<WeightId> bias;
  std::optional<Activate> activation;
  BufferId out = 0;
};

struct RuleStep {
  std::variant<DeltaRule, SelectiveScan> action;
  View x;
  View steps;
  std::optional<View> strengths;
  BufferId out = 0;
};

using RecurrentSteps = std::tuple<ConvolveStep, RuleStep>;

void lower(Lowerer& lowerer, const Convolve& action);
void lower(Lowerer& lowerer, const DeltaRule& action);
void lower(Lowerer& lowerer, const SelectiveScan& action);

// What the model needs of this family that it lacks, or nothing.
std::string why_not_recurrent(const ModelDescription& model);

}  // namespace snug::cuda
