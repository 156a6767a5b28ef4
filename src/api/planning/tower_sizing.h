#pragma once

#include <optional>

#include "api/planning/sizing.h"

// Whether a server has room for a model's vision tower, and for how large an image.
namespace snug {

class ImageProcessor;

// Whether the tower is loaded even where that makes text slower.
inline bool insists_on_images(const ModelOptions& options) {
  return options.images == ImageUse::required ||
         (options.images == ImageUse::if_room && options.image_tokens.value_or(0) > 0);
}

// Borrows its arguments.
struct TowerDemand {
  // The model has its tower. Without a processor, images are taken to be as large as its family's usually
  // are.
  TowerDemand(const ModelDescription& with_tower, const ImageProcessor* its_processor,
              std::optional<uint32_t> token_limit = std::nullopt);

  // What is held for clients' images, if each may have so many tokens.
  [[nodiscard]] uint64_t client_bytes(uint32_t image_tokens) const;

  const ModelDescription& model;
  const ImageProcessor* processor;
  uint32_t most_tokens;  // Of one image or tile.
};

// Sizing::for_serving(), for a model whose tower is insisted on.
PlanRequest for_serving_with_tower(Sizing sizing, const TowerDemand& tower, const ClientBytes& client_bytes,
                                   uint64_t budget_bytes);

// A request for text alone, with the tower added for the largest image that costs text nothing. Empty if even
// a small one would.
std::optional<PlanRequest> with_tower_if_room(const PlanRequest& text_request, const TowerDemand& tower,
                                              Speculate speculate, uint64_t budget_bytes);

// In a sentence with no capital or stop: the limit on an image, and the tower's size and place.
std::string describe_tower(const ModelDescription& model, const ModelPlan& plan);

// For ModelDescription::why_no_images.
inline constexpr std::string_view kNoRoomForTower =
    "its vision tower would take memory from text. Give it more memory, or pass --max-image-tokens 2048 to "
    "load the tower anyway";

}  // namespace snug
