#pragma once

#include <variant>

#include "backend/cuda/costs/attention_steps.h"
#include "backend/cuda/costs/exchange_steps.h"
#include "backend/cuda/costs/expert_steps.h"
#include "backend/cuda/costs/image_steps.h"
#include "backend/cuda/costs/product_steps.h"
#include "backend/cuda/costs/recurrent_steps.h"
#include "backend/cuda/costs/row_steps.h"
#include "backend/cuda/costs/sparse_steps.h"
#include "plan/program.h"

// A run as kernels: one step for each launch, or for the few that attention or an adapter takes.
namespace snug::cuda {

template <typename... Steps>
std::variant<Steps...> one_of(const std::tuple<Steps...>& steps);
template <typename... Families>
using AnyStepOf = decltype(one_of(std::tuple_cat(std::declval<Families>()...)));

struct KernelStep {
  AnyStepOf<RowSteps, ProductSteps, AttentionSteps, RecurrentSteps, ExpertSteps, SparseSteps, ImageSteps,
            ExchangeSteps>
      kernel;
  bool is_narrow = false;
};

struct LoweredRun {
  Part part = Part::decoder;
  uint32_t index = 0;        // In its program.
  uint32_t tower_stage = 0;  // Each of a vision tower's has a program of its own.
  bool is_first = false;     // Of its pass on this GPU.
  std::vector<View> inputs;  // As the run has them.
  std::vector<KernelStep> steps;
  std::vector<View> outputs;

  [[nodiscard]] const SampleStep* sampling() const {
    return steps.empty() ? nullptr : std::get_if<SampleStep>(&steps.back().kernel);
  }
};

// All that one GPU runs.
struct Lowered {
  std::vector<LoweredRun> runs;
  std::vector<Buffer> buffers;
  std::vector<uint64_t> slot_bytes;
};

}  // namespace snug::cuda
