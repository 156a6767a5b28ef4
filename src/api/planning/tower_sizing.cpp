#include "api/planning/tower_sizing.h"

#include <fmt/core.h>

#include <algorithm>

#include "api/requests/prompt_images.h"
#include "backend/cpu/costs/state_costs.h"
#include "base/footprint.h"
#include "plan/speculation.h"

namespace snug {
namespace {

// A limit below the first would refuse most pictures, so the second is only a last resort.
constexpr uint32_t kFewestUsefulTokens = 1024;
constexpr uint32_t kFewestTokens = 256;
constexpr uint32_t kShortestContext = 2048;  // For a tiled image and an answer.

uint32_t usual_tokens(const VisionTower& tower) {
  constexpr uint32_t kOfQwen = 16384;
  constexpr uint32_t kOfGemma4 = 280;
  if (tower.fixed_side > 0) return tower.tokens_for(tower.fixed_side, tower.fixed_side);
  return tower.has_grid_positions ? kOfQwen : kOfGemma4;
}

// Only where images keep their own size are smaller ones of any use.
uint32_t fewest_tokens(const TowerDemand& tower) {
  return tower.model.vision->has_grid_positions ? std::min(tower.most_tokens, kFewestUsefulTokens)
                                                : tower.most_tokens;
}

bool serves_text_as_well(const SpeculativePlan& planned, const SpeculativePlan& text_alone) {
  const ModelPlan& plan = planned.plan.models[0];
  const ModelPlan& text = text_alone.plan.models[0];
  return planned.method == text_alone.method && plan.pass_rows >= text.pass_rows &&
         plan.logit_rows >= text.logit_rows && plan.streamed_bytes_per_pass <= text.streamed_bytes_per_pass &&
         plan.table_bytes_on_disk <= text.table_bytes_on_disk &&
         plan.gpu_bytes_per_pass >= text.gpu_bytes_per_pass;
}

// Room for larger images is not worth a slower tower for all.
bool slows_tower(const SpeculativePlan& planned, const SpeculativePlan& other) {
  return planned.plan.models[0].gpu_weight_bytes < other.plan.models[0].gpu_weight_bytes ||
         planned.plan.models[0].streamed_encoder_bytes > other.plan.models[0].streamed_encoder_bytes;
}

bool holds_text(const ModelDescription& model, const ModelPlan& plan) {
  return plan.streamed_bytes_per_pass == 0 && !(plan.gpu.is_used() && plan.gpu.exceeds_vram(model));
}

// As in Sizing::for_serving(): the pool, and a default context, shrink until the text model's weights all fit
// or the cache takes a tenth.
PlanRequest with_smaller_cache(PlanRequest request, const ModelOptions& options, uint64_t budget_bytes) {
  Workload& workload = request.models[0].workload;
  const uint32_t fewest = options.context_tokens.value_or(
      std::min(workload.context_tokens, std::max(kShortestContext, 2 * workload.image_tokens)));
  while (workload.pool_tokens > fewest) {
    const std::optional<Plan> plan = make_plan(request, budget_bytes);
    if (plan && (holds_text(*request.models[0].model, plan->models[0]) ||
                 (!plan->models[0].gpu.is_used() && plan->models[0].state_bytes <= budget_bytes / 10)))
      break;
    workload.pool_tokens =
        std::max(fewest, static_cast<uint32_t>(round_down(*workload.pool_tokens / 8 * 7, kPageTokens)));
    workload.context_tokens = std::min(workload.context_tokens, *workload.pool_tokens);
  }
  return request;
}

}  // namespace

TowerDemand::TowerDemand(const ModelDescription& with_tower, const ImageProcessor* its_processor,
                         std::optional<uint32_t> token_limit)
    : model(with_tower),
      processor(its_processor),
      most_tokens(processor != nullptr ? processor->most_view_tokens() : usual_tokens(*model.vision)) {
  if (token_limit && model.vision->fixed_side == 0) most_tokens = std::min(most_tokens, *token_limit);
}

uint64_t TowerDemand::client_bytes(uint32_t image_tokens) const {
  if (processor != nullptr) return least_client_image_bytes(*processor, *model.vision, image_tokens);
  constexpr uint64_t kBytesPerPixel = 6;  // It is held twice while it is resized.
  return kImageLibraryBytes +
         kBytesPerPixel * image_tokens * model.vision->token_side() * model.vision->token_side();
}

uint64_t TowerDemand::buffer_bytes(uint32_t image_tokens) const {
  const StateKind& kind = model.states.back();
  const uint64_t pages = ceil_div(uint64_t{image_tokens} * model.vision->patches_per_token(), kPageTokens);
  return client_bytes(image_tokens) + sizeof(float) * image_tokens * model.vision->feature_width +
         (kind.is_of_tower() ? state_costs::pool_bytes(kind, model.cache_type(kind), pages) : 0);
}

PlanRequest for_serving_with_tower(Sizing sizing, const TowerDemand& tower, const ClientBytes& client_bytes,
                                   uint64_t budget_bytes) {
  const ClientBytes with_images = [&](uint32_t context) {
    return client_bytes(context) + tower.client_bytes(std::min(sizing.image_tokens, context));
  };
  // A limit above the processor's own asks for images, but for no size.
  const uint32_t fewest =
      sizing.options.image_tokens == tower.most_tokens ? tower.most_tokens : fewest_tokens(tower);
  for (sizing.image_tokens = tower.most_tokens;;
       sizing.image_tokens = std::max(sizing.image_tokens / 2, fewest)) {
    PlanRequest request = sizing.for_serving(with_images, budget_bytes);
    const std::optional<Plan> plan = make_plan(request, budget_bytes);
    const bool holds_weights =
        plan && plan->models[0].streamed_bytes_per_pass + plan->models[0].streamed_encoder_bytes == 0;
    // A batch's large images must get their answers even where the weights can never be held.
    const bool is_modest =
        plan && sizing.options.backlog && tower.buffer_bytes(sizing.image_tokens) <= budget_bytes / 4;
    if (holds_weights || is_modest || sizing.image_tokens == fewest) return request;
  }
}

std::optional<PlanRequest> with_tower_if_room(const PlanRequest& text_request, const TowerDemand& tower,
                                              const ModelOptions& options, uint64_t budget_bytes) {
  const std::optional<SpeculativePlan> text_alone = make_plan(text_request, options.speculate, budget_bytes);
  if (!text_alone) return std::nullopt;
  const uint32_t most = std::min(tower.most_tokens, text_request.models[0].workload.context_tokens);
  const auto request_for = [&](uint32_t tokens) {
    PlanRequest request = text_request;
    request.models[0].model = &tower.model;
    request.models[0].workload.image_tokens = tokens;
    request.held_bytes += tower.client_bytes(tokens);
    return request;
  };
  const auto plan_of = [&](const PlanRequest& request) {
    return make_plan(request, options.speculate, budget_bytes);
  };

  std::optional<SpeculativePlan> best;
  for (uint32_t tokens = std::min(fewest_tokens(tower), most);; tokens = std::min(2 * tokens, most)) {
    std::optional<SpeculativePlan> planned = plan_of(request_for(tokens));
    if (!planned || !serves_text_as_well(*planned, *text_alone) || (best && slows_tower(*planned, *best)))
      break;
    best = std::move(planned);
    if (tokens == most) break;
  }
  if (best) return request_for(best->plan.models[0].workload.image_tokens);

  const ModelPlan& text = text_alone->plan.models[0];
  const uint32_t least = tower.model.vision->has_grid_positions ? std::min(kFewestTokens, most) : most;
  for (uint32_t tokens = most;; tokens = std::max(tokens / 2, least)) {
    const bool is_modest = !text.gpu.is_used() && tower.buffer_bytes(tokens) <= budget_bytes / 10;
    PlanRequest request = request_for(tokens);
    if ((tokens <= fewest_tokens(tower) || is_modest) && plan_of(request)) {
      return holds_text(*text_request.models[0].model, text)
                 ? with_smaller_cache(std::move(request), options, budget_bytes)
                 : request;
    }
    if (tokens == least) return std::nullopt;
  }
}

uint64_t add_room_for_clients_images(PlanRequest& request, const TowerDemand& tower,
                                     const ModelOptions& options, uint64_t budget_bytes) {
  constexpr uint64_t kMostAskedBytes = 192 * kMiB;
  constexpr uint64_t kPhotoBytes = 64 * kMiB;  // Lets a body hold a JPEG of about 4 MB.
  PlanRequest without_swap = request;          // That takes only what images leave.
  without_swap.gpus.swap_bytes = 0;
  const std::optional<SpeculativePlan> planned = make_plan(without_swap, options.speculate, budget_bytes);
  // A plan needs its peak rounded up to whole MiB, so the budget's last fraction is no room.
  const uint64_t usable_bytes = round_down(budget_bytes, kMiB);
  const auto above = [&](uint64_t bytes) { return usable_bytes - std::min(usable_bytes, bytes); };
  uint64_t asked_bytes =
      std::min(above(smallest_budget_bytes(request, options.speculate)) / 4, kMostAskedBytes);
  if (!insists_on_images(options) && planned) {
    const uint64_t taken_bytes = tower.buffer_bytes(request.models[0].workload.image_tokens);
    asked_bytes = std::min(asked_bytes, std::max(budget_bytes / 10, taken_bytes + kPhotoBytes) - taken_bytes);
    const auto starts_streaming = [&] {
      const std::optional<Plan> plan = make_plan(request, budget_bytes - asked_bytes);
      return planned->plan.models[0].streamed_bytes_per_pass == 0 &&
             plan->models[0].streamed_bytes_per_pass > 0;
    };
    while (asked_bytes > 0 && starts_streaming()) asked_bytes = round_down(asked_bytes / 2, kMiB);
  }
  const uint64_t added_bytes = std::min(
      std::max(planned ? above(planned->plan.peak_bytes) / 4 * 3 : 0, asked_bytes), kMostImageRoomBytes);
  request.held_bytes += added_bytes;
  return added_bytes;
}

std::string describe_tower(const ModelDescription& model, const ModelPlan& plan) {
  uint64_t bytes = 0;
  uint64_t gpu_bytes = 0;
  for (WeightId id = 0; id < model.weights.size(); ++id) {
    if (!model.is_in_tower(model.weights[id])) continue;
    bytes += model.weights[id].stored_bytes();
    if (plan.gpu.site_of(id) != kHost && plan.gpu.tier_of(id) == Tier::vram)
      gpu_bytes += model.weights[id].stored_bytes();
  }
  return fmt::format("up to {} tokens for each image or tile; the vision tower is {}{}",
                     plan.workload.image_tokens, format_byte_size(bytes),
                     plan.gpu.is_used() ? fmt::format(", with {} in VRAM", format_byte_size(gpu_bytes)) : "");
}

}  // namespace snug
