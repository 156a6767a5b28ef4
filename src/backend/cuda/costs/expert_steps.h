#pragma once

#include "backend/cuda/costs/buffers.h"

namespace snug::cuda {

// How rows are shared out among the members of some stacks. All their products work from one list of groups.
struct Grouping {
  Slots slots;
  std::vector<uint32_t> matrices;
  BufferId list = 0;
  BufferId pairs = 0;  // Of a mixture.
};

// Chooses each row's experts, and stages it for them.
struct DispatchStep {
  uint32_t mixture = 0;
  Grouping grouping;
  View x;
  View scores;
  BufferId pairs = 0;
  BufferId out = 0;
};

struct StageHeadsStep {
  Grouping grouping;
  View x;
  BufferId out = 0;
};

struct GroupedProductStep {
  Grouping grouping;
  uint32_t matrix = 0;
  BufferId x = 0;
  std::optional<Activate> activation;
  BufferId out = 0;  // If it has no slots, the members' columns lie side by side.
};

// Stages the inputs of the experts' last product.
struct ExpertActivationStep {
  uint32_t mixture = 0;
  BufferId pairs = 0;
  BufferId gate = 0;
  std::optional<BufferId> up;  // May be `gate`. With none, that is already activated.
  BufferId out = 0;
};

struct CombineStep {
  uint32_t mixture = 0;
  BufferId pairs = 0;
  BufferId down = 0;
  std::optional<View> addend;
  BufferId out = 0;
};

using ExpertSteps =
    std::tuple<DispatchStep, StageHeadsStep, GroupedProductStep, ExpertActivationStep, CombineStep>;

void lower(Lowerer& lowerer, const MixtureOfExperts& action);
void lower(Lowerer& lowerer, const LinearByHead& action);

// What the model needs of this family that it lacks, or nothing.
std::string why_not_experts(const ModelDescription& model);

}  // namespace snug::cuda
