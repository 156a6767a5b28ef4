#include "plan/plan.h"

#include <algorithm>
#include <bit>
#include <map>

#include "backend/cpu/costs/state_costs.h"
#include "base/arena.h"
#include "base/error.h"
#include "graph/adapters.h"
#include "plan/residency.h"

namespace snug {
namespace {

constexpr uint64_t kThreadBytes = 64 * kKiB;  // The touched part of its stack, and the kernel's stack.
constexpr uint64_t kSamplerBytesPerEntry = 8;
constexpr uint64_t kBytesPerContextToken = 128;  // A request's token lists, and the same again as JSON.
constexpr uint64_t kBytesPerSequenceToken = 9;   // Itself, its page, and its link to the last one like it.
constexpr uint64_t kBytesPerCountedToken = 8;
constexpr uint64_t kSequenceBytes = 4 * kKiB;
constexpr uint64_t kBytesPerPage = 100;    // Its record in the pool.
constexpr uint64_t kPageTableShare = 512;  // Eight bytes map a page.

constexpr uint32_t kMostPassRows = 8192;
// How many times dearer a byte from disk is than one from RAM, roughly.
constexpr double kDiskCost = 16;

struct Ring {
  uint32_t slots;
  uint64_t tile_bytes;
};
constexpr Ring kSmallestRing = {4, 256 * kKiB};
constexpr Ring kLoadingRing = {4, 2 * kMiB};

// Large tiles are read and multiplied faster, but the ring displaces weights. It may take a thirtieth of the
// room, or up to a quarter where that adds little to what streams anyway.
Ring ring_for(uint64_t room_bytes, uint64_t model_bytes) {
  constexpr uint32_t kSlots = 12;
  const uint64_t streamed_bytes = model_bytes - std::min(model_bytes, room_bytes);
  const uint64_t ring_bytes = std::clamp(streamed_bytes / 30, room_bytes / 30, room_bytes / 4);
  return {kSlots, std::clamp(std::bit_floor(ring_bytes / kSlots), kSmallestRing.tile_bytes, 2 * kMiB)};
}

uint64_t overhead_outside_arenas(const PlanRequest& request) {
  uint64_t bytes = kProgramBytes + request.held_bytes + request.threads * kThreadBytes;
  for (const auto& [model, workload, is_held_whole] : request.models) {
    bytes +=
        kReaderThreads * kThreadBytes + model->weights.size() * kBytesPerWeight +
        adapter_loading_bytes(*model) + model->vocabulary_size * kSamplerBytesPerEntry +
        workload.context_tokens * (kBytesPerContextToken + workload.concurrency * kBytesPerSequenceToken) +
        workload.concurrency * (kSequenceBytes + std::min(workload.context_tokens, model->vocabulary_size) *
                                                     kBytesPerCountedToken);
    // With any chunk, no pool is larger than if it kept every token, and there is at most one pool more.
    const std::vector<uint32_t> pages = workload.state_pages(*model, UINT32_MAX);
    const size_t pool_count = workload.state_pages(*model, 0).size();
    bytes += pool_count * std::ranges::max(pages) * kBytesPerPage;
  }
  return bytes;
}

uint64_t workspace_bytes(const PlanRequest& request) {
  return request.threads * cpu_costs::kThreadWorkspaceBytes;
}

// Plans one model inside the room that it is given.
class ModelPlanner {
 public:
  ModelPlanner(const ModelDemand& demand, const DistinctWeights& weights, GpuPlan gpu, bool packs = false)
      : model_(*demand.model),
        weights_(weights),
        workload_(demand.workload),
        gpu_(std::move(gpu)),
        scratch_(model_),
        cache_type_(model_.cache_type()),
        tower_cache_type_(model_.vision ? model_.cache_type(model_.states.back()) : cache_type_),
        packs_(packs) {
    for (size_t index = 0; index < weights.size(); ++index)
      has_companions_ = has_companions_ || weights[index].groups;
  }

  // Good only for the room that it takes: what it reads is not counted.
  [[nodiscard]] ModelPlan smallest() const { return streaming_everything(fewest_rows(), kSmallestRing); }

  // What the longest chunk takes beyond that.
  [[nodiscard]] uint64_t chunk_bytes() const {
    return streaming_everything(gpu_.pass_rows, kSmallestRing).arena_bytes() - smallest().arena_bytes();
  }

  // Tries each chunk size, and keeps the plan that moves the fewest bytes for a typical request.
  [[nodiscard]] ModelPlan best_within(uint64_t room_bytes) {
    add_up_weights();
    ModelPlan best = *with_chunk(fewest_rows(), room_bytes);
    if (workload_.fixes_pass_rows(model_)) return best;
    const uint32_t most_rows =
        std::min(workload_.prompt_tokens, gpu_.is_used() ? gpu_.pass_rows : kMostPassRows);
    for (uint32_t limit = 2 * kFewestPassRows; limit / 2 < most_rows; limit *= 2) {
      const uint32_t rows = workload_.pass_rows_within(model_, std::min(limit, most_rows));
      const std::optional<ModelPlan> plan = with_chunk(rows, room_bytes);
      if (!plan) break;
      // A longer chunk pays only by sparing the disk or the GPU's link, and must not starve the weights.
      const bool streams =
          plan->streamed_bytes_per_pass + reread_tower_bytes(*plan) > 0 || gpu_.stream_site != kHost;
      // A plan with tiers has weighed that already.
      if (rows > kUsualPassRows && !gpu_.is_tiered() &&
          (!streams || plan->scratch.arena_bytes() > room_bytes / 16))
        break;
      if (cost_of(*plan) <= cost_of(best)) best = *plan;
    }
    return best;
  }

 private:
  [[nodiscard]] uint32_t fewest_rows() const { return workload_.fewest_pass_rows(model_); }

  void add_up_weights() {
    bytes_off_gpus_ = decoder_bytes_ = 0;
    for (size_t index = 0; index < weights_.size(); ++index) {
      const Weight& weight = weights_[index];
      if (weight.is_copy || model_.is_in_tower(weight)) continue;
      const uint32_t lines = lines_off_gpus(model_, gpu_, weights_.id_of(index));
      const Placement whole{lines, std::max(lines, 1U), 1,
                            packs_ && lines > 0 && cpu_costs::can_pack(weight)};
      bytes_off_gpus_ += weights_.count_of(index) * cpu_costs::read_bytes(weight, whole);
      if (weight.is_read_whole() && !weight.in_encoder)
        decoder_bytes_ += weights_.count_of(index) * cpu_costs::held_bytes(weight, whole, lines);
    }
  }

  // For a prompt that is known to have an image. A server's chunk is chosen for text.
  [[nodiscard]] uint64_t reread_tower_bytes(const ModelPlan& plan) const {
    if (!model_.vision || workload_.pool_tokens) return 0;
    return plan.streamed_encoder_bytes *
           ceil_div(uint64_t{workload_.image_tokens} * model_.vision->patches_per_token(), plan.pass_rows);
  }

  [[nodiscard]] double cost_of(const ModelPlan& plan) const {
    const auto chunks = static_cast<double>(ceil_div(workload_.prompt_tokens, plan.pass_rows));
    const auto streamed = static_cast<double>(plan.streamed_bytes_per_pass);
    double cost = (chunks + workload_.new_tokens - 1) *
                  (static_cast<double>(plan.bytes_per_pass) + streamed * kDiskCost);
    if (!model_.mixtures.empty()) {
      // A chunk meets more experts than a token does.
      const Mixture& mixture = model_.mixtures[0];
      cost += chunks * (mixture.chance_of_use(plan.pass_rows) - mixture.chance_of_use(1)) *
              static_cast<double>(plan.uncached_expert_bytes) * kDiskCost;
    }
    return cost + static_cast<double>(reread_tower_bytes(plan)) * kDiskCost;
  }

  [[nodiscard]] std::optional<ModelPlan> with_chunk(uint32_t rows, uint64_t room_bytes) const {
    const auto with_ring = [&](Ring ring) -> std::optional<ModelPlan> {
      ModelPlan plan = streaming_everything(rows, ring);
      if (plan.arena_bytes() > room_bytes) return std::nullopt;
      make_resident(weights_, room_bytes, plan);
      return plan;
    };
    const Ring ring = ring_for(room_bytes, bytes_off_gpus_);
    std::optional<ModelPlan> plan;
    if (decoder_bytes_ <= room_bytes)
      plan = with_ring({kLoadingRing.slots, std::min(kLoadingRing.tile_bytes, ring.tile_bytes)});
    if (plan && plan->streamed_bytes_per_pass == 0) return plan;
    plan = with_ring(ring);
    return plan ? plan : with_ring(kSmallestRing);
  }

  // Remembered, since many chunk sizes are tried with each.
  [[nodiscard]] const ModelPlan& tiled(uint64_t tile_bytes) const {
    const auto [entry, is_new] = tilings_.try_emplace(tile_bytes);
    if (is_new) {
      entry->second.gpu = gpu_;
      entry->second.packs = packs_;
      cut_into_tiles(weights_, tile_bytes, entry->second);
    }
    return entry->second;
  }

  [[nodiscard]] ModelPlan streaming_everything(uint32_t rows, Ring ring) const {
    ModelPlan plan = tiled(ring.tile_bytes);
    plan.workload = workload_;
    plan.pass_rows = rows;
    plan.logit_rows = workload_.all_logit_rows();
    plan.scratch = scratch_.for_rows(rows, plan.logit_rows);
    plan.context_tokens = workload_.context_tokens;
    plan.state_pages = workload_.state_pages(model_, rows);
    for (uint32_t index = 0; index < model_.states.size(); ++index) {
      StateKind kind = model_.states[index];
      kind.layer_count = gpu_.layers_on_host(model_, index);
      plan.state_bytes += Arena::block_bytes(state_costs::pool_bytes(
          kind, kind.is_of_tower() ? tower_cache_type_ : cache_type_, plan.state_pages[index]));
    }
    if (model_.vision)
      plan.feature_bytes = sizeof(float) * model_.vision->feature_width * workload_.image_tokens;
    // A matrix's companions hold their slots while its tiles pass through the others.
    plan.ring_slots = ring.slots + (has_companions_ ? 2 : 0);
    return plan;
  }

  const ModelDescription& model_;
  const DistinctWeights& weights_;  // Its plans have a placement for each of these.
  Workload workload_;
  GpuPlan gpu_;
  cpu_costs::ScratchModel scratch_;
  CacheType cache_type_;
  CacheType tower_cache_type_;
  bool packs_;
  bool has_companions_ = false;
  uint64_t bytes_off_gpus_ = 0;
  uint64_t decoder_bytes_ = 0;  // What must be resident for nothing to stream.
  mutable std::map<uint64_t, ModelPlan> tilings_;
};

ModelPlan best_plan(const ModelDemand& demand, const DistinctWeights& weights, const GpuPlan& gpu,
                    Packing packing, uint64_t room_bytes) {
  ModelPlan plan = ModelPlanner(demand, weights, gpu, packing == Packing::always).best_within(room_bytes);
  if (packing == Packing::if_short && plan.streamed_bytes_per_pass > 0)
    plan = ModelPlanner(demand, weights, gpu, true).best_within(room_bytes);
  plan.placements = weights.spread(plan.placements);
  return plan;
}

ModelPlan whole_plan(const ModelDemand& demand, const DistinctWeights& weights, const GpuPlan& gpu,
                     Packing packing) {
  ModelPlan plan = best_plan(demand, weights, gpu, packing, uint64_t{1} << 50);
  // In place of a reserve, which depends on what is left over: five times the usual spill.
  plan.resident_bytes += Arena::block_bytes(plan.packed_weight_bytes / 32);
  return plan;
}

uint64_t ram_for_gpus(const GpuRequest& request, const GpuPlan& plan) {
  uint64_t bytes = request.driver_bytes + plan.team.ram_bytes + plan.mapped_bytes() +
                   plan.mapped_bytes() / kPageTableShare;
  for (size_t gpu = 0; gpu < plan.gpus.size(); ++gpu) {
    if (plan.gpus[gpu].is_used()) bytes += plan.staging_bytes;
    if (request.gpus[gpu].kind == GpuKind::integrated) bytes += plan.gpus[gpu].planned_bytes();
  }
  return bytes;
}

// The plan's totals, once its models are in.
void add_up(const PlanRequest& request, Plan& plan) {
  plan.threads = request.threads;
  plan.workspace_bytes = workspace_bytes(request);
  uint64_t arena_bytes = plan.workspace_bytes;
  for (const ModelPlan& model : plan.models) arena_bytes += model.arena_bytes();
  plan.gpu_overhead_bytes = ram_for_gpus(request.gpus, plan.models[0].gpu) + request.draft_gpu.staging_bytes;
  plan.overhead_bytes =
      overhead_outside_arenas(request) + plan.gpu_overhead_bytes + arena_bytes / kPageTableShare;
  plan.peak_bytes = std::max(arena_bytes + plan.overhead_bytes, kProgramBytes + request.startup_bytes);
}

std::vector<DistinctWeights> distinct_weights_of(const PlanRequest& request) {
  std::vector<DistinctWeights> by_model;
  by_model.reserve(request.models.size());
  for (const ModelDemand& demand : request.models) by_model.emplace_back(*demand.model);
  return by_model;
}

// Integrated GPUs share `spare_bytes` of RAM, and so do those that have tiers.
Plan smallest_plan(const PlanRequest& request, const std::vector<DistinctWeights>& distinct,
                   uint64_t spare_bytes) {
  GpuRequest gpus = request.gpus;
  gpus.mappable_bytes = spare_bytes;
  for (GpuBudget& gpu : gpus.gpus) {
    if (gpu.kind != GpuKind::integrated) continue;
    gpu.bytes = std::min(gpu.bytes, spare_bytes);
    spare_bytes -= gpu.bytes;
  }
  Plan plan;
  for (const ModelDemand& demand : request.models) {
    const DistinctWeights& weights = distinct[plan.models.size()];
    GpuPlan gpu =
        plan.models.empty() ? plan_gpus(*demand.model, demand.workload, gpus, request.threads) : GpuPlan{};
    plan.models.push_back(demand.is_held_whole
                              ? whole_plan(demand, weights, request.draft_gpu, request.packing)
                              : ModelPlanner(demand, weights, std::move(gpu)).smallest());
  }
  add_up(request, plan);
  return plan;
}

// As much as the largest such matrix takes on a GPU, or as there is room for while of the resident weights
// only the vectors have been read. None, if the staging buffer is no smaller.
void add_gather_buffer(const ModelDescription& model, uint64_t budget_bytes, Plan& plan) {
  ModelPlan& placed = plan.models[0];
  uint64_t wanted_bytes = 0;
  uint64_t held_bytes = plan.peak_bytes - placed.resident_bytes - placed.expert_cache_bytes();
  for (WeightId id = 0; id < model.weights.size(); id = next_past_experts(model, id)) {
    const Weight& weight = model.weights[id];
    if (weight.role == WeightRole::vector) held_bytes += cpu_costs::resident_bytes(weight, 1);
    if (placed.gpu.site_of(id) != kHost)
      wanted_bytes = std::max(wanted_bytes, placed.gpu.costs->gather_bytes(weight));
  }
  held_bytes =
      std::min(held_bytes + 4 * kMiB, plan.peak_bytes);  // A huge page may lie at each end of the rest.
  const uint64_t room_bytes = (budget_bytes - held_bytes) / 10 * 9;
  const uint64_t bytes =
      std::min(Arena::block_bytes(wanted_bytes), round_down(room_bytes, Arena::kAlignmentBytes));
  if (bytes <= placed.gpu.staging_bytes) return;
  placed.gather_bytes = bytes;
  plan.peak_bytes = std::max(plan.peak_bytes, held_bytes + bytes);
}

uint64_t budget_for(const Plan& plan) { return round_up(plan.peak_bytes, kMiB); }

uint64_t spare_bytes_of(const Plan& plan, uint64_t budget_bytes) {
  uint64_t bytes = budget_bytes - plan.overhead_bytes - plan.workspace_bytes;
  for (const ModelPlan& model : plan.models) bytes -= model.arena_bytes();
  return bytes - ceil_div(bytes, kPageTableShare);
}

// Lets GPUs with tiers have the RAM that the smallest plan leaves, but for a part that the prefill chunk and
// the reading of the disk may need.
void map_spare_ram(const PlanRequest& request, const std::vector<DistinctWeights>& distinct,
                   uint64_t budget_bytes, Plan& plan) {
  constexpr uint64_t kReadingBytes = 96 * kMiB;  // So that ring_for() gives its largest.
  const GpuPlan& gpu = plan.models[0].gpu;
  const uint64_t spare_bytes = spare_bytes_of(plan, budget_bytes);
  const uint64_t kept_bytes = ModelPlanner(request.models[0], distinct[0], gpu).chunk_bytes() + kReadingBytes;
  // The other plan's staging buffers may be larger.
  for (uint64_t bytes = spare_bytes - std::min(kept_bytes, spare_bytes / 4); bytes >= Arena::kAlignmentBytes;
       bytes /= 2) {
    Plan mapped = smallest_plan(request, distinct, gpu.mapped_bytes() + bytes);
    if (budget_bytes < mapped.peak_bytes) continue;
    plan = std::move(mapped);
    return;
  }
}

}  // namespace

uint64_t ModelPlan::arena_bytes() const {
  return Arena::block_bytes(resident_bytes) + Arena::block_bytes(expert_cache_bytes()) + state_bytes +
         scratch.arena_bytes() + stream_buffer_bytes() + Arena::block_bytes(feature_bytes);
}

uint64_t smallest_budget_bytes(const PlanRequest& request) {
  return budget_for(smallest_plan(request, distinct_weights_of(request), 0));
}

std::optional<Plan> make_plan(const PlanRequest& request, uint64_t budget_bytes) {
  const std::vector<DistinctWeights> distinct = distinct_weights_of(request);
  Plan plan = smallest_plan(request, distinct, 0);
  if (budget_bytes < budget_for(plan)) return std::nullopt;
  const auto is_integrated = [](const GpuBudget& gpu) { return gpu.kind == GpuKind::integrated; };
  if (std::ranges::any_of(request.gpus.gpus, is_integrated) &&
      plan.models[0].gpu.overflows(*request.models[0].model)) {
    // The rest is for the ring and the prefill chunk, should weights still stream.
    Plan shared = smallest_plan(request, distinct, (budget_bytes - plan.peak_bytes) / 10 * 9);
    if (budget_bytes >= budget_for(shared)) plan = std::move(shared);
  }
  if (plan.models[0].gpu.is_tiered()) map_spare_ram(request, distinct, budget_bytes, plan);

  uint64_t spare_bytes = spare_bytes_of(plan, budget_bytes);
  for (size_t index = 0; index < plan.models.size(); ++index) {
    if (request.models[index].is_held_whole) continue;
    const uint64_t room_bytes = plan.models[index].arena_bytes() + spare_bytes;
    plan.models[index] = best_plan(request.models[index], distinct[index], plan.models[index].gpu,
                                   request.packing, room_bytes);
    spare_bytes = room_bytes - plan.models[index].arena_bytes();
  }
  for (size_t index = 0; index < plan.models.size(); ++index) {
    if (!request.models[index].is_held_whole)
      spare_bytes -= reserve_for_spill(*request.models[index].model, spare_bytes, plan.models[index]);
  }
  if (GpuPlan& gpu = plan.models[0].gpu; gpu.is_used())
    gpu.costs->add_swap(*request.models[0].model, request.gpus, spare_bytes, gpu);
  add_up(request, plan);
  add_gather_buffer(*request.models[0].model, budget_bytes, plan);
  SNUG_CHECK(plan.peak_bytes <= budget_bytes);
  return plan;
}

}  // namespace snug
