#pragma once

#include <cstdint>

#include "graph/distinct_weights.h"
#include "plan/plan.h"

namespace snug {

// How many of a weight's first lines are read from RAM or from the file, whichever site multiplies by them.
inline uint32_t lines_off_gpus(const ModelDescription& model, const GpuPlan& gpu, WeightId id) {
  return gpu.tier_of(id) == Tier::disk ? model.weights[id].line_count() : gpu.lines_on_host(model, id);
}

// Of a weight's lines on a GPU: the share that is in its VRAM.
inline double share_in_vram(Tier tier) { return tier == Tier::vram ? 1 : tier == Tier::split ? 2.0 / 3 : 0; }

// These two keep a placement for each of the `weights`, for DistinctWeights::spread() to finish.

// Cuts every weight into tiles of about `tile_bytes`, with only the vectors resident, and sizes the
// buffers that they are read into. If the plan `packs`, marks those that can be packed.
void cut_into_tiles(const DistinctWeights& weights, uint64_t tile_bytes, ModelPlan& plan);

// Then makes tiles that are on no GPU resident, until the plan's arena fills `room_bytes`. What is read for
// every token comes before what is read for every prompt, that before experts, those before tables, and
// those before a vision tower; within each, all get an equal share. Experts that do not all fit get a cache.
void make_resident(const DistinctWeights& weights, uint64_t room_bytes, ModelPlan& plan);

// Sets aside what the packed weights could spill at worst, or as much as `spare_bytes` allow. Returns that.
uint64_t reserve_for_spill(const ModelDescription& model, uint64_t spare_bytes, ModelPlan& plan);

}  // namespace snug
