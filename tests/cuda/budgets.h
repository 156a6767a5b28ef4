#pragma once

#include "cuda/rig.h"

// Plans for GPUs that do every product but cannot hold the model.
namespace snug::cuda {

// Above the smallest budgets, as shares of the model's size.
struct Budgets {
  double vram_share = 0;
  double ram_share = 0;
  bool may_pin = true;
  size_t gpus = 1;
};

inline PlanRequest request_for(const ModelDescription& model, const Workload& workload, uint64_t vram_bytes,
                               Packable packable = {}) {
  return {.models = {{&model, workload}},
          .gpus = {.gpus = {{vram_bytes, GpuApi::cuda, GpuKind::software}},
                   .costs = std::make_shared<Table>(std::move(packable))}};
}

inline uint64_t least_vram_bytes(const ModelDescription& model, const Workload& workload,
                                 Packable packable = {}) {
  return plan_gpus(model, workload, request_for(model, workload, 0, std::move(packable)).gpus, 1)
      .least_vram_bytes;
}

inline ModelPlan plan_within(const TinyModel& tiny, const Workload& workload, const Budgets& budgets,
                             const Packable& packable = {}) {
  const ModelDescription& model = tiny.description;
  const auto part = [&](double share) {
    return static_cast<uint64_t>(share * static_cast<double>(model.stored_bytes()));
  };
  PlanRequest request = request_for(
      model, workload, least_vram_bytes(model, workload, packable) + part(budgets.vram_share), packable);
  request.gpus.gpus.resize(budgets.gpus, request.gpus.gpus[0]);
  request.gpus.may_pin = budgets.may_pin;
  // The smallest budget is rounded up to a MiB, which would hold the whole model.
  const uint64_t budget_bytes = smallest_budget_bytes(request);
  for (uint64_t step = kMiB / 2; step >= kKiB; step /= 2) {
    request.held_bytes += step;
    if (smallest_budget_bytes(request) > budget_bytes) request.held_bytes -= step;
  }
  return make_plan(request, budget_bytes + part(budgets.ram_share)).value().models[0];
}

}  // namespace snug::cuda
