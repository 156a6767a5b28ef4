#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backend/cpu/costs/costs.h"
#include "base/byte_size.h"
#include "base/footprint.h"
#include "graph/description.h"
#include "graph/placement.h"
#include "plan/gpu_plan.h"

namespace snug {

// Threads that read weights from disk, for each model.
inline constexpr uint32_t kReaderThreads = 4;

struct ModelDemand {
  const ModelDescription* model = nullptr;
  Workload workload;
  bool is_held_whole = false;  // In RAM, as a draft must be to be of any use.
};

struct PlanRequest {
  std::vector<ModelDemand> models;  // Earlier ones get room for their weights first.
  uint32_t threads = 1;
  uint64_t held_bytes = 0;     // Held outside the arenas throughout: the tokenizer, the request's text.
  uint64_t startup_bytes = 0;  // The most held before the arenas exist: while downloading or tokenizing.
  GpuRequest gpus;             // For the first model.
  Packing packing = Packing::never;
  GpuPlan draft_gpu;  // Of the model that is held whole. What it takes is no part of the first's room.
};

struct ModelPlan {
  Workload workload;
  std::vector<Placement> placements;  // By weight.
  uint32_t pass_rows = 0;             // The most tokens in one pass.
  uint32_t logit_rows = 0;            // The most of them that get logits.
  uint32_t context_tokens = 0;
  std::vector<uint32_t> state_pages;  // See Workload.
  uint32_t ring_slots = 0;
  uint32_t early_slots = 0;  // Of those, for experts that are read before their router has run.
  uint64_t slot_bytes = 0;
  uint64_t line_buffer_bytes = 0;
  uint64_t resident_bytes = 0;  // Weights, as the back end holds them.
  bool packs = false;
  // Budget that is left over, for weights that pack worse than planned. It is untouched otherwise, and so
  // counts in no total.
  uint64_t spill_reserve_bytes = 0;
  // Experts are all resident, or else none is and these slots hold the often-used ones.
  uint32_t expert_slots = 0;
  uint64_t expert_slot_bytes = 0;
  uint64_t state_bytes = 0;
  cpu_costs::Scratch scratch;

  GpuPlan gpu;
  // While the GPUs load, RAM that later holds weights gathers matrices whose inputs come first in the file.
  uint64_t gather_bytes = 0;

  // In the checkpoint's own bytes. Routing to experts is taken to be even, which is the worst case for a
  // cache.
  uint64_t gpu_weight_bytes = 0;  // Not counting vectors, which are resident too.
  uint64_t gpu_bytes_per_pass = 0;
  uint64_t resident_weight_bytes = 0;
  uint64_t packed_weight_bytes = 0;  // Of those.
  uint64_t bytes_per_pass = 0;  // All that a decoding pass reads, from RAM or disk, less what packing saves.
  uint64_t streamed_bytes_per_pass = 0;
  uint64_t streamed_encoder_bytes = 0;  // Once for each prompt.
  uint64_t table_bytes_on_disk = 0;
  uint64_t expert_bytes_on_disk = 0;
  uint64_t uncached_expert_bytes = 0;  // Of those, once the cache is full.

  uint64_t feature_bytes = 0;  // What a vision tower makes of one image.

  [[nodiscard]] uint64_t stream_buffer_bytes() const { return ring_slots * slot_bytes + line_buffer_bytes; }
  [[nodiscard]] uint64_t expert_cache_bytes() const { return expert_slots * expert_slot_bytes; }
  [[nodiscard]] uint64_t arena_bytes() const;
};

// Every byte that the process will hold.
struct Plan {
  std::vector<ModelPlan> models;
  uint32_t threads = 1;
  uint64_t workspace_bytes = 0;  // The threads', which all models share.
  uint64_t overhead_bytes = 0;   // All that lies outside the arenas.
  // Of that: the GPUs' driver and staging buffers, and the memory of integrated ones.
  uint64_t gpu_overhead_bytes = 0;
  uint64_t peak_bytes = 0;
};

// The smallest budget that make_plan() accepts, in whole MiB.
uint64_t smallest_budget_bytes(const PlanRequest& request);

// Pure. Empty if the budget is below the smallest.
std::optional<Plan> make_plan(const PlanRequest& request, uint64_t budget_bytes);

}  // namespace snug
