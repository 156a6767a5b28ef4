#pragma once

#include <optional>
#include <string>

#include "backend/cuda/costs/table.h"
#include "engine/tiny_model.h"

namespace snug::cuda {

// Sets an environment variable for as long as it lives.
class Setting {
 public:
  Setting(const char* name, const std::string& value);
  ~Setting();
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;

 private:
  const char* name_;
};

inline const std::vector<std::string> kPaths = {"75", "80", "90"};

// Each GPU has room for that share of the weights and the cache. The processor does the rest, and there is no
// swap.
ModelPlan plan_for_shares(const TinyModel& tiny, const Workload& workload,
                          const std::vector<double>& shares = {2}, Packable packable = {});

// A tiny model's plan, and GPUs that have started for it. One device stands in for them all.
struct Rig {
  Rig(const TinyModel& tiny, const Workload& workload, const std::vector<double>& shares = {2},
      Packable packable = {});
  Rig(const TinyModel& tiny, ModelPlan model_plan);

  ModelPlan plan;
  std::vector<std::unique_ptr<gpu::Accelerator>> owned;
  std::vector<gpu::Accelerator*> gpus;
};

cpu::Device& host();

// The logits after each of the last tokens, which are fed in chunks of at most so many.
std::vector<float> logits_after(TinyModel& tiny, const ModelPlan& plan,
                                std::span<gpu::Accelerator* const> gpus, std::span<const TokenId> tokens,
                                size_t chunk, size_t last_count);

float largest_difference(std::span<const float> found, std::span<const float> expected);

// Plays the script on one GPU, on several and beside RAM. The first two must have the same bits, and all
// must agree with the processor.
void expect_agreement_in_every_placement(TinyModel& tiny, const Rig& one, float tolerance);

}  // namespace snug::cuda
