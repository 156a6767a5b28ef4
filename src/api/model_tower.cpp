// How a server comes by its vision tower.

#include "api/model.h"
#include "api/planning/tower_sizing.h"
#include "base/error.h"

namespace snug {

PlanRequest Model::with_tower(PlanRequest text_request) {
  std::string& why_no_images = opened_.description.why_no_images;
  if (!why_no_images.empty() || description().pooling) return text_request;
  if (options_.images == ImageUse::none) {
    why_no_images = "--max-image-tokens 0 has turned them off. Start the server without it";
    return text_request;
  }
  why_no_images = kNoRoomForTower;
  const GpuRequest& gpus = text_request.gpus;
  try {
    if (!gpus.gpus.empty() && !gpus.costs->traits().takes_parts)
      refuse("snug's own CUDA kernels have no vision tower. Use a build with ggml, or pass --device cpu.");
    ModelOptions options = options_;
    options.images = ImageUse::required;
    options.draft.reset();
    // Just those that were opened, and from where they now are.
    options.adapters.clear();
    for (AdapterId id = 0; id < opened_.adapter_folders.size(); ++id) {
      const std::string& folder = opened_.adapter_folders[id];
      if (!folder.empty()) options.adapters.push_back({description().adapters[id].name, folder});
    }
    Reporter silent;
    ModelDescription model = OpenedModel(opened_.location, options, silent).description;
    std::optional<PlanRequest> request = with_tower_if_room(
        text_request, TowerDemand(model, &encoder_.image_processor()), options_, budget_bytes());
    if (request) {
      opened_.description = std::move(model);
      request->models[0].model = &description();
      return *std::move(request);
    }
  } catch (const Error& error) {
    why_no_images = error.what();
    if (why_no_images.ends_with('.')) why_no_images.pop_back();
  }
  reporter_.note(fmt::format("images are off: {}.", why_no_images));
  return text_request;
}

}  // namespace snug
