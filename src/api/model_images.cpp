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

void Model::make_room_for_clients_images(PlanRequest& plan_request) {
  if (!description().vision) return;
  const uint64_t added_bytes = add_room_for_clients_images(
      plan_request, {description(), &encoder_.image_processor()}, options_, budget_bytes());
  image_room_bytes_ = added_bytes +
                      least_client_image_bytes(encoder_.image_processor(), *description().vision,
                                               plan_request.models[0].workload.image_tokens) -
                      kImageLibraryBytes;
}

}  // namespace snug
