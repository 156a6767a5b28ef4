#pragma once

#include <optional>

#include "api/planning/sizing.h"

// Whether a server has room for a model's vision tower, and for how large an image.
namespace snug {

class ImageProcessor;

// Whether a model or a budget that cannot take images is refused.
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
  // That, and all else that grows with an image.
  [[nodiscard]] uint64_t buffer_bytes(uint32_t image_tokens) const;

  const ModelDescription& model;
  const ImageProcessor* processor;
  uint32_t most_tokens;  // Of one image or tile.
};

// Sizing::for_serving(), for a model whose tower is insisted on.
PlanRequest for_serving_with_tower(Sizing sizing, const TowerDemand& tower, const ClientBytes& client_bytes,
                                   uint64_t budget_bytes);

// A request for text alone, with the tower added for the largest image that costs text nothing. Failing that,
// its buffers get a tenth of the budget or what an ordinary picture needs, from the cache if that keeps the
// text model's weights in memory. Empty if even a small image does not fit.
std::optional<PlanRequest> with_tower_if_room(const PlanRequest& text_request, const TowerDemand& tower,
                                              const ModelOptions& options, uint64_t budget_bytes);

inline constexpr uint64_t kMostImageRoomBytes = 1536 * kMiB;

// Beyond the least, which a server's request has already, clients' images get most of what the plan leaves
// unused. Where little is, they still get enough for a photo, but by default not so that the text model
// starts to stream. Returns what it has added.
uint64_t add_room_for_clients_images(PlanRequest& request, const TowerDemand& tower,
                                     const ModelOptions& options, uint64_t budget_bytes);

// In a sentence with no capital or stop: the limit on an image, and the tower's size and place.
std::string describe_tower(const ModelDescription& model, const ModelPlan& plan);

// For ModelDescription::why_no_images.
inline constexpr std::string_view kNoRoomForTower =
    "the budget has no room for its vision tower's buffers. Raise --ram";

}  // namespace snug
