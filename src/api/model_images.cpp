// The room that a Model makes for images.

#include <algorithm>

#include "api/model.h"
#include "api/requests/prompt_images.h"
#include "base/error.h"
#include "base/footprint.h"

namespace snug {

// They are decoded before the arenas exist, so that takes no room from the weights, and a damaged one is
// refused before any is read.
void Model::make_room_for(const InputImages& images, PlanRequest& plan_request) {
  if (images.empty()) return;
  const ImageTotals totals(images);
  const uint32_t context = plan_request.models[0].workload.context_tokens;
  if (totals.tokens >= context) {
    refuse(
        "the images take {} tokens, but the context is {}. Pass --max-image-tokens, which scales them down, "
        "or give fewer.",
        totals.tokens, context);
  }
  const uint64_t lasting_bytes = kImageLibraryBytes + totals.file_bytes + totals.view_bytes;
  plan_request.held_bytes += lasting_bytes;
  plan_request.startup_bytes =
      std::max(plan_request.startup_bytes + lasting_bytes,
               plan_request.held_bytes + totals.working_bytes + plan_request.gpus.driver_bytes +
                   kBytesPerWeight * description().weights.size());
  planner_.require_room(plan_request);
  for (const std::shared_ptr<InputImage>& image : images) image->views();
}

// Beyond the least, which the request has already, they get most of what the plan leaves unused. A user who
// asks for images gives them enough for a photo, even where the weights stream.
void Model::make_room_for_clients_images(PlanRequest& plan_request) {
  constexpr uint64_t kMostAddedBytes = 1536 * kMiB;
  constexpr uint64_t kMostAskedBytes = 192 * kMiB;
  if (!description().vision) return;
  const std::optional<SpeculativePlan> planned = make_plan(plan_request, options_.speculate, budget_bytes());
  const auto above = [&](uint64_t bytes) { return budget_bytes() - std::min(budget_bytes(), bytes); };
  const uint64_t asked_bytes =
      options_.image_tokens > 0U
          ? std::min(above(smallest_budget_bytes(plan_request, options_.speculate)) / 4, kMostAskedBytes)
          : 0;
  const uint64_t added_bytes =
      std::min(std::max(planned ? above(planned->plan.peak_bytes) / 4 * 3 : 0, asked_bytes), kMostAddedBytes);
  plan_request.held_bytes += added_bytes;
  image_room_bytes_ = added_bytes +
                      least_client_image_bytes(encoder_.image_processor(), *description().vision,
                                               plan_request.models[0].workload.image_tokens) -
                      kImageLibraryBytes;
}

}  // namespace snug
