// The room that a Model makes for images.

#include <algorithm>

#include "api/model.h"
#include "api/planning/tower_sizing.h"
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

// Beyond the least, which the request has already, they get most of what the plan leaves unused. Where little
// is, they still get enough for a photo, but by default not so that the text model starts to stream.
void Model::make_room_for_clients_images(PlanRequest& plan_request) {
  constexpr uint64_t kMostAddedBytes = 1536 * kMiB;
  constexpr uint64_t kMostAskedBytes = 192 * kMiB;
  constexpr uint64_t kPhotoBytes = 64 * kMiB;  // Lets a body hold a JPEG of about 4 MB.
  if (!description().vision) return;
  const std::optional<SpeculativePlan> planned = make_plan(plan_request, options_.speculate, budget_bytes());
  const auto above = [&](uint64_t bytes) { return budget_bytes() - std::min(budget_bytes(), bytes); };
  uint64_t asked_bytes =
      std::min(above(smallest_budget_bytes(plan_request, options_.speculate)) / 4, kMostAskedBytes);
  if (!insists_on_images(options_) && planned) {
    const uint64_t taken_bytes = TowerDemand(description(), &encoder_.image_processor())
                                     .buffer_bytes(plan_request.models[0].workload.image_tokens);
    asked_bytes =
        std::min(asked_bytes, std::max(budget_bytes() / 10, taken_bytes + kPhotoBytes) - taken_bytes);
    const auto starts_streaming = [&] {
      const std::optional<Plan> plan = make_plan(plan_request, budget_bytes() - asked_bytes);
      return planned->plan.models[0].streamed_bytes_per_pass == 0 &&
             plan->models[0].streamed_bytes_per_pass > 0;
    };
    while (asked_bytes > 0 && starts_streaming()) asked_bytes = round_down(asked_bytes / 2, kMiB);
  }
  const uint64_t added_bytes =
      std::min(std::max(planned ? above(planned->plan.peak_bytes) / 4 * 3 : 0, asked_bytes), kMostAddedBytes);
  plan_request.held_bytes += added_bytes;
  image_room_bytes_ = added_bytes +
                      least_client_image_bytes(encoder_.image_processor(), *description().vision,
                                               plan_request.models[0].workload.image_tokens) -
                      kImageLibraryBytes;
}

}  // namespace snug
