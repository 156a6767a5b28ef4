#include "api/planning/backlog_sizing.h"

#include <algorithm>

#include "api/planning/usual_sizes.h"
#include "graph/pass.h"
#include "plan/speculation.h"

namespace snug {
namespace {

constexpr uint32_t kMostConcurrency = 1024;
// With the weights in memory, more sequences than the first gain nothing, and fewer than the second are
// slower than streaming for many.
constexpr uint32_t kAmpleConcurrency = 256;
constexpr uint32_t kFairConcurrency = 24;
constexpr uint32_t kMostPassRows = 8192;

struct Size {
  uint32_t context;
  uint32_t concurrency;
  uint32_t pool;
  std::optional<uint32_t> pass_rows;  // By default the planner chooses.
};

class BacklogSizer {
 public:
  BacklogSizer(const Sizing& sizing, const std::function<PlanRequest(const Workload&)>& request_for,
               uint64_t budget_bytes)
      : sizing_(sizing),
        backlog_(*sizing.options.backlog),
        request_for_(request_for),
        budget_bytes_(budget_bytes) {}

  [[nodiscard]] PlanRequest best() const {
    const uint32_t fewest = backlog_.chooses_concurrency ? 1 : sizing_.options.concurrency;
    const uint32_t most =
        backlog_.chooses_concurrency ? std::min<uint64_t>(backlog_.requests, kMostConcurrency) : fewest;
    const uint32_t wanted = context_for_backlog(sizing_.model, sizing_.options);
    const uint32_t shortest = sizing_.options.context_tokens.value_or(std::min(kShortContext, wanted));
    const uint64_t floor_bytes = least_bytes({shortest, fewest, shortest});
    if (floor_bytes >= budget_bytes_) return request({shortest, fewest, shortest});

    // Some is left for long passes and for the ring that weights stream through.
    const uint64_t spare_bytes = budget_bytes_ - floor_bytes;
    const uint64_t room_bytes = budget_bytes_ - std::min(spare_bytes / 2, budget_bytes_ / 8);
    const auto fits = [&](const Size& size) { return least_bytes(size) <= room_bytes && spares_gpus(size); };
    const uint32_t context = largest_that(shortest, wanted, [&](uint32_t tokens) {
      return least_bytes({tokens, fewest, tokens}) <= room_bytes;
    });

    const auto whole = [&](uint32_t concurrency) {
      return Size{context, concurrency, pool_for(context, concurrency)};
    };
    if (const uint32_t fair = std::clamp(kFairConcurrency, fewest, most); holds_weights(whole(fair))) {
      return request(whole(largest_that(fair, std::min(most, kAmpleConcurrency), [&](uint32_t concurrency) {
        return holds_weights(whole(concurrency));
      })));
    }
    // How much prompts share is not known, so there are more slots than whole sequences would need.
    const uint64_t slots_bytes = least_bytes({context, fewest, context}) + spare_bytes / 6;
    const uint32_t slots = largest_that(fewest, most, [&](uint32_t concurrency) {
      const Size size{context, concurrency, context};
      return least_bytes(size) <= slots_bytes && fits(size);
    });
    const auto with_pool = [&](uint32_t pool) {
      return Size{context, std::clamp(pool / (backlog_.new_tokens + kPageTokens), fewest, slots), pool};
    };
    const uint32_t pool = largest_that(context, pool_for(context, slots),
                                       [&](uint32_t tokens) { return fits(with_pool(tokens)); });
    return request(with_long_passes(with_pool(pool), room_bytes + (budget_bytes_ - room_bytes) / 2));
  }

 private:
  // The planner keeps its buffers small for the weights' sake, and so many logits alone would fill them.
  [[nodiscard]] Size with_long_passes(Size size, uint64_t room_bytes) const {
    if (!sizing_.gpus.gpus.empty() || sizing_.options.prefill_chunk || sizing_.model.has_encoder())
      return size;
    const uint32_t rows = largest_that(kFewestPassRows, wanted_rows(size), [&](uint32_t tried) {
      return least_bytes({size.context, size.concurrency, size.pool, tried}) <= room_bytes;
    });
    if (rows > kFewestPassRows) size.pass_rows = rows;
    return size;
  }

  // As sequences end, the prompts that replace them should fit beside the others' tokens.
  [[nodiscard]] uint32_t wanted_rows(const Size& size) const {
    const uint64_t each = uint64_t{backlog_.prompt_tokens} + backlog_.new_tokens;
    const uint64_t steady_rows = std::min<uint64_t>(size.pool, size.concurrency * each) / backlog_.new_tokens;
    return std::min<uint64_t>(size.pool,
                              std::clamp<uint64_t>(2 * steady_rows, kUsualPassRows, kMostPassRows));
  }

  // With room for prompts that are longer than they were guessed to be.
  [[nodiscard]] uint32_t pool_for(uint32_t context, uint32_t concurrency) const {
    uint64_t each =
        std::min<uint64_t>(context, backlog_.prompt_tokens * uint64_t{3} / 2 + backlog_.new_tokens);
    // The pool's size also says how many sequences have a recurrent state.
    if (std::ranges::any_of(sizing_.model.states, &StateKind::is_recurrent))
      each = std::max<uint64_t>(each, kShortContext);
    return std::max<uint64_t>(context,
                              std::min<uint64_t>(concurrency * round_up(each, kPageTokens), kMostPoolTokens));
  }

  [[nodiscard]] PlanRequest request(const Size& size) const {
    PlanRequest request = request_for_({.context_tokens = size.context,
                                        .encoder_tokens = size.context,
                                        .decoder_tokens = size.context,
                                        .logit_rows = std::max(1U, kScoredRows / size.concurrency),
                                        .prompt_tokens = wanted_rows(size),
                                        .pool_tokens = size.pool});
    for (ModelDemand& demand : request.models) {
      demand.workload.concurrency = size.concurrency;
      if (size.pass_rows) demand.workload.pass_rows = size.pass_rows;
    }
    request.held_bytes += size.concurrency * backlog_.bytes_each;
    return request;
  }

  // What `auto` would add yields to everything else.
  [[nodiscard]] Speculate speculation() const {
    const bool yields = sizing_.options.speculate == Speculate::automatic && sizing_.draft == nullptr;
    return yields ? Speculate::off : sizing_.options.speculate;
  }

  [[nodiscard]] uint64_t least_bytes(const Size& size) const {
    return smallest_budget_bytes(request(size), speculation());
  }

  [[nodiscard]] std::optional<ModelPlan> plan_for(const Size& size) const {
    PlanRequest trial = request(size);
    trial.gpus.swap_bytes = 0;  // It takes only what is left, and is no part of the cache's size.
    std::optional<SpeculativePlan> planned = make_plan(trial, speculation(), budget_bytes_);
    return planned ? std::optional(std::move(planned->plan.models[0])) : std::nullopt;
  }

  [[nodiscard]] bool holds_weights(const Size& size) const {
    const std::optional<ModelPlan> plan = plan_for(size);
    if (!plan || plan->streamed_bytes_per_pass + plan->streamed_encoder_bytes > 0) return false;
    return sizing_.gpus.gpus.empty() || !plan->gpu.exceeds_vram(sizing_.model);
  }

  // A cache so large that no layer fits beside it would leave a GPU unused.
  [[nodiscard]] bool spares_gpus(const Size& size) const {
    if (sizing_.gpus.gpus.empty()) return true;
    const std::optional<ModelPlan> plan = plan_for(size);
    if (!plan) return false;
    uint64_t vram_bytes = 0;
    uint64_t cache_bytes = plan->state_bytes;
    for (const GpuBudget& gpu : sizing_.gpus.gpus) vram_bytes += gpu.bytes;
    for (const GpuShare& share : plan->gpu.gpus) cache_bytes += share.state_bytes + share.mapped_state_bytes;
    return !plan->gpu.is_used() ? !would_use_gpus() : cache_bytes <= vram_bytes / 2;
  }

  [[nodiscard]] bool would_use_gpus() const {
    const uint32_t context = std::min(kShortContext, sizing_.model.context_limit);
    const std::optional<ModelPlan> plan = plan_for({context, 1, context});
    return plan && plan->gpu.is_used();
  }

  const Sizing& sizing_;
  const Backlog& backlog_;
  const std::function<PlanRequest(const Workload&)>& request_for_;
  uint64_t budget_bytes_;
};

}  // namespace

uint32_t context_for_backlog(const ModelDescription& model, const ModelOptions& options) {
  return options.context_tokens.value_or(
      std::min(std::max(options.backlog->longest_tokens, kShortContext), longest_usual_context(model)));
}

PlanRequest size_for_backlog(const Sizing& sizing,
                             const std::function<PlanRequest(const Workload&)>& request_for,
                             uint64_t budget_bytes) {
  return BacklogSizer(sizing, request_for, budget_bytes).best();
}

}  // namespace snug
