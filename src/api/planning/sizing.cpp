#include "api/planning/sizing.h"

#include <algorithm>
#include <functional>

#include "api/planning/backlog_sizing.h"
#include "api/planning/crowd_sizing.h"
#include "api/planning/usual_sizes.h"
#include "api/pooling/pooling_sizing.h"
#include "api/requests/prompt_encoder.h"
#include "backend/cpu/kernels.h"
#include "checkpoint/hub/hub_model.h"
#include "checkpoint/reading_room.h"
#include "graph/distinct_weights.h"
#include "plan/speculation.h"
#include "text/token_reader.h"

namespace snug {
namespace {

constexpr uint32_t kUsualTurnTokens = 128;
// An answer's text is held, grows by doubling, and is escaped as JSON. Tokens average about four bytes.
constexpr uint64_t kTextBytesPerNewToken = 256;

// With only 16-byte vectors, unpacking can cost more than the reading that it saves, but never more than a
// disk.
Packing packing_for(const ModelOptions& options) {
  if (options.packs) return *options.packs ? Packing::always : Packing::never;
  return cpu::choose_kernels().name == std::string_view("portable") ? Packing::if_short : Packing::always;
}

PlanRequest make_request(const Sizing& sizing, Workload workload, uint64_t prompt_bytes,
                         uint64_t request_bytes) {
  workload.concurrency = sizing.options.concurrency;
  workload.pass_rows = sizing.options.prefill_chunk;
  workload.image_tokens = sizing.model.vision ? std::min(sizing.image_tokens, workload.context_tokens) : 0;
  const uint64_t hub_bytes = sizing.uses_hub ? kHubResidentBytes : 0;
  const uint64_t lasting_bytes = hub_bytes + sizing.tokenizer.resident_bytes;
  std::vector<ModelDemand> models = {{&sizing.model, workload}};
  if (sizing.draft != nullptr) models.push_back({sizing.draft, workload});
  return {.models = std::move(models),
          .threads = sizing.threads,
          .held_bytes = lasting_bytes + request_bytes,
          .startup_bytes =
              std::max({sizing.downloads_weights ? kHubPeakBytes : 0, hub_bytes + most_reading_room_bytes(),
                        hub_bytes + sizing.tokenizer.loading_peak_bytes + 2 * prompt_bytes,
                        lasting_bytes + (prompt_bytes > 0 ? PromptEncoder::working_bytes(prompt_bytes) : 0)}),
          .gpus = sizing.gpus,
          .packing = packing_for(sizing.options)};
}

// With room for the speculation that was asked for. What `auto` adds yields to everything else.
std::optional<Plan> trial_plan(const Sizing& sizing, const PlanRequest& request, uint64_t budget_bytes) {
  if (sizing.options.speculate == Speculate::automatic && sizing.draft == nullptr)
    return make_plan(request, budget_bytes);
  std::optional<SpeculativePlan> planned = make_plan(request, sizing.options.speculate, budget_bytes);
  return planned ? std::optional(std::move(planned->plan)) : std::nullopt;
}

PlanRequest chat_request(const Sizing& sizing, uint32_t context) {
  const uint32_t turn_tokens = std::min(context, kUsualTurnTokens);
  const Workload workload{.context_tokens = context,
                          .encoder_tokens = context,
                          .decoder_tokens = context,
                          .prompt_tokens = turn_tokens,
                          .new_tokens = turn_tokens};
  const uint64_t prompt_bytes = context * kChatBytesPerToken;
  return make_request(sizing, workload, prompt_bytes,
                      PromptEncoder::working_bytes(prompt_bytes) + context * kTextBytesPerNewToken);
}

constexpr uint32_t kTiledImageTokens = 2048;

// Whether the weights all fit, or the cache and what this context adds for clients each take at most a tenth.
bool spares_weights(const Sizing& sizing, const PlanRequest& request, uint64_t client_bytes,
                    uint64_t budget_bytes) {
  const std::optional<Plan> plan = trial_plan(sizing, request, budget_bytes);
  if (!plan) return false;
  const ModelPlan& placed = plan->models[0];
  const bool streams =
      placed.streamed_bytes_per_pass + (sizing.model.vision ? 0 : placed.streamed_encoder_bytes) > 0;
  if (streams && std::max(placed.state_bytes, client_bytes) > budget_bytes / 10) return false;
  if (!placed.gpu.exceeds_vram(*request.models[0].model)) return true;
  // A cache so large that no layer fits beside it leaves a GPU unused, or the cache in RAM.
  uint64_t vram_bytes = 0;
  uint64_t cache_bytes = placed.state_bytes;
  for (const GpuShare& share : placed.gpu.gpus) {
    vram_bytes += share.budget_bytes;
    cache_bytes += share.state_bytes;
    if (share.vram_tokens) return false;
  }
  // With tiers all of it is in VRAM, however few layers are.
  if (placed.gpu.is_tiered()) return cache_bytes <= vram_bytes / 10;
  // However large the experts are, they are no reason for the cache to displace what every token reads.
  const ModelDescription& model = *request.models[0].model;
  const bool counts_experts = !placed.gpu.overflows_beyond_experts(model);
  uint64_t weight_bytes = 0;
  for (WeightId id = 0; id < model.weights.size();
       id = counts_experts ? id + 1 : next_past_experts(model, id))
    weight_bytes += counts_experts || !model.weights[id].mixture ? model.weights[id].stored_bytes() : 0;
  return vram_bytes == 0 || cache_bytes <= std::max(vram_bytes, weight_bytes) / 10;
}

// The first that `suits`, or else the last. Each asks less than the one before, so few need planning.
uint32_t first_that(const std::vector<uint32_t>& sizes, const std::function<bool(uint32_t)>& suits) {
  if (sizes.size() == 1 || suits(sizes[0])) return sizes[0];
  return *std::partition_point(sizes.begin() + 1, sizes.end() - 1, std::not_fn(suits));
}

}  // namespace

PlanRequest Sizing::for_prompt(size_t prompt_tokens, uint64_t prompt_bytes,
                               std::optional<uint32_t> new_tokens) const {
  const uint64_t wanted = prompt_tokens + new_tokens.value_or(kUsualNewTokens);
  const uint32_t context = options.context_tokens.value_or(std::min<uint64_t>(wanted, model.context_limit));
  const auto prompt = static_cast<uint32_t>(std::clamp<uint64_t>(prompt_tokens, 1, context));
  const Workload workload{.context_tokens = context,
                          .encoder_tokens = prompt,
                          .decoder_tokens = std::clamp(new_tokens.value_or(kUsualNewTokens), 1U, context),
                          .prompt_tokens = prompt,
                          .new_tokens = std::clamp(new_tokens.value_or(kUsualNewTokens), 1U, context)};
  return make_request(*this, workload, prompt_bytes,
                      2 * prompt_bytes + workload.new_tokens * kTextBytesPerNewToken);
}

PlanRequest Sizing::for_chat(std::optional<uint32_t> new_tokens, uint64_t budget_bytes) const {
  if (options.context_tokens) return chat_request(*this, *options.context_tokens);
  const uint32_t shortest = std::min(kShortContext + new_tokens.value_or(0), model.context_limit);
  std::vector<uint32_t> contexts;
  for (uint32_t context = std::min(kUsualContext, model.context_limit); context > shortest; context -= 128)
    contexts.push_back(context);
  contexts.push_back(shortest);
  const auto suits = [&](uint32_t context) {
    const std::optional<Plan> plan = trial_plan(*this, chat_request(*this, context), budget_bytes);
    return plan &&
           (plan->models[0].streamed_bytes_per_pass == 0 || plan->models[0].state_bytes <= budget_bytes / 10);
  };
  return chat_request(*this, first_that(contexts, suits));
}

PlanRequest Sizing::for_scoring(uint64_t budget_bytes) const {
  constexpr uint32_t kUsualWindowTokens = 512;
  const uint32_t context = options.context_tokens.value_or(std::min(kUsualWindowTokens, model.context_limit));
  const uint32_t most_rows = std::min(context - context / 2, options.prefill_chunk.value_or(kUsualPassRows));
  for (uint32_t rows = most_rows;; rows /= 2) {
    const Workload workload{.context_tokens = context, .logit_rows = rows, .prompt_tokens = context};
    PlanRequest request = make_request(*this, workload, 0, TokenReader::peak_bytes());
    const uint64_t logit_bytes = sizeof(float) * rows * model.vocabulary_size;
    if (rows <= kFewestPassRows || (logit_bytes <= budget_bytes / 10 && make_plan(request, budget_bytes)))
      return request;
  }
}

PlanRequest Sizing::for_serving(const ClientBytes& client_bytes, uint64_t budget_bytes) const {
  if (model.pooling) return size_for_pooling(*this, client_bytes, budget_bytes);
  const auto with_clients = [&](const Workload& workload) {
    return make_request(*this, workload, 0, client_bytes(workload.context_tokens));
  };
  if (options.backlog) return size_for_backlog(*this, with_clients, budget_bytes);
  const uint32_t longest = longest_usual_context(model);
  const uint32_t wanted = options.context_tokens.value_or(longest);
  // An image may be many tiles.
  const uint32_t picture_tokens =
      model.vision ? std::max(image_tokens, std::min(options.image_tokens.value_or(0), kTiledImageTokens))
                   : 0;
  const uint32_t shortest =
      options.context_tokens.value_or(std::min(kShortContext + picture_tokens, longest));
  const uint64_t usual_pool =
      uint64_t{options.concurrency} * round_up(std::min(wanted, kUsualContext), kPageTokens);
  std::vector pools = {static_cast<uint32_t>(std::max<uint64_t>(wanted, usual_pool))};
  while (pools.back() > shortest)
    pools.push_back(
        std::max(shortest, static_cast<uint32_t>(round_down(pools.back() - pools.back() / 8, 128))));
  // Among many slots, a prompt that is scored gets the rows of those that are idle.
  const auto logit_rows = static_cast<uint32_t>(
      options.concurrency > 2 * kScoredRows ? 1 : 1 + ceil_div(kScoredRows, 2 * options.concurrency));
  const auto request_for = [&](uint32_t pool) {
    const uint32_t context = std::min(wanted, pool);
    const Workload workload{.context_tokens = context,
                            .encoder_tokens = context,
                            .decoder_tokens = context,
                            .logit_rows = logit_rows,
                            .prompt_tokens = std::min(context, kUsualPassRows),
                            .new_tokens = std::min(context, kUsualTurnTokens),
                            .pool_tokens = pool};
    return with_clients(workload);
  };
  const auto most_pool = static_cast<uint32_t>(std::clamp<uint64_t>(
      options.concurrency * round_up(wanted, kPageTokens), wanted, std::max(wanted, kMostPoolTokens)));
  if (const std::optional<uint32_t> pool =
          pool_for_gpus(*this, shortest, most_pool, request_for, budget_bytes))
    return request_for(*pool);
  const auto suits = [&](uint32_t pool) {
    const uint64_t added_bytes = client_bytes(std::min(wanted, pool)) - client_bytes(shortest);
    return spares_weights(*this, request_for(pool), added_bytes, budget_bytes);
  };
  return request_for(first_that(pools, suits));
}

}  // namespace snug
