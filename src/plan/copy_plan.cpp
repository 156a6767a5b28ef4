#include "plan/copy_plan.h"

#include "plan/copy_bits.h"

namespace snug {
namespace {

constexpr uint64_t kKeptBytesPerWeight = kKiB;  // The description without the copy stays as well.

// A copy in RAM leaves out the matrices that a GPU holds, and its passes use those as they are.
std::vector<WeightId> matrices_to_copy(const PlanRequest& request, bool on_gpus) {
  const ModelDescription& model = *request.models[0].model;
  std::vector<WeightId> matrices = copyable_matrices(model);
  const GpuPlan gpu = on_gpus ? GpuPlan{} : gpu_plan(request);
  std::erase_if(matrices, [&](WeightId id) { return gpu.site_of(id) != kHost; });
  return matrices;
}

ModelDescription copy_within(const ModelDescription& model, std::span<const WeightId> matrices,
                             uint64_t bytes, bool on_gpus) {
  return with_draft_copy(model, choose_copy_bits(model, matrices, bytes, on_gpus));
}

bool is_all_on_gpus(const ModelDescription& copied, const GpuPlan& gpu) {
  for (WeightId id = 0; id < copied.weights.size(); ++id) {
    if (copied.weights[id].is_copy && gpu.site_of(id) == kHost) return false;
  }
  return true;
}

// What is unused where the copy lies, and what true matrices take there unless they all fit.
uint64_t room_to_widen(const ModelDescription& model, const SpeculativePlan& narrow, uint64_t budget_bytes,
                       bool on_gpus) {
  const ModelPlan& placed = narrow.plan.models[0];
  const uint64_t copy_bytes = size_of_copy(*narrow.with_copy).bytes;
  if (on_gpus) {
    uint64_t bytes = placed.gpu.overflows(model) ? placed.gpu_bytes_per_pass : 0;
    for (const GpuShare& share : placed.gpu.gpus)
      bytes += share.is_used() ? share.budget_bytes - share.planned_bytes() : 0;
    return bytes;
  }
  return budget_bytes - narrow.plan.peak_bytes +
         (placed.streamed_bytes_per_pass > 0 ? placed.resident_bytes - copy_bytes : 0);
}

}  // namespace

PlanRequest for_copy(PlanRequest request, const ModelDescription& copied, bool on_gpus) {
  request.gpus.holds_copy = on_gpus;
  request.held_bytes += request.models[0].model->weights.size() * kKeptBytesPerWeight;
  request.models[0].model = &copied;
  return request;
}

GpuPlan gpu_plan(const PlanRequest& request) {
  return plan_gpus(*request.models[0].model, request.models[0].workload, request.gpus, request.threads);
}

bool copy_fits_on_gpus(const PlanRequest& request) {
  if (request.gpus.gpus.empty()) return false;
  const ModelDescription copied =
      copy_within(*request.models[0].model, matrices_to_copy(request, true), 0, true);
  return is_all_on_gpus(copied, gpu_plan(for_copy(request, copied, true)));
}

uint64_t smallest_budget_with_copy(const PlanRequest& request) {
  const bool on_gpus = copy_fits_on_gpus(request);
  const ModelDescription copied =
      copy_within(*request.models[0].model, matrices_to_copy(request, on_gpus), 0, on_gpus);
  return smallest_budget_bytes(for_copy(request, copied, on_gpus));
}

// The narrowest copy first, to learn how much room there is.
std::optional<SpeculativePlan> plan_with_copy(const PlanRequest& request, uint64_t budget_bytes,
                                              bool on_gpus) {
  const ModelDescription& model = *request.models[0].model;
  const std::vector<WeightId> matrices = matrices_to_copy(request, on_gpus);
  const auto within = [&](uint64_t bytes) -> std::optional<SpeculativePlan> {
    auto copied = std::make_shared<const ModelDescription>(copy_within(model, matrices, bytes, on_gpus));
    std::optional<Plan> plan = make_plan(for_copy(request, *copied, on_gpus), budget_bytes);
    if (!plan) return std::nullopt;
    return SpeculativePlan{std::move(*plan), GuessMethod::self, std::move(copied)};
  };
  std::optional<SpeculativePlan> narrow = within(0);
  if (!narrow) return std::nullopt;
  const uint64_t narrow_bytes = size_of_copy(*narrow->with_copy).bytes;
  const auto room_bytes = static_cast<double>(room_to_widen(model, *narrow, budget_bytes, on_gpus));
  // Padding, vectors and whole layers on each GPU take a part of the room that is not known beforehand.
  for (const double share : {0.995, 0.98, 0.9, 0.75, 0.5}) {
    std::optional<SpeculativePlan> wide = within(narrow_bytes + static_cast<uint64_t>(share * room_bytes));
    if (!wide) continue;
    const ModelPlan& placed = wide->plan.models[0];
    if (on_gpus ? is_all_on_gpus(*wide->with_copy, placed.gpu)
                : placed.stream_buffer_bytes() >= narrow->plan.models[0].stream_buffer_bytes() / 4 * 3)
      return wide;
  }
  return narrow;
}

}  // namespace snug
