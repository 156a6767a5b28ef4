#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/arena.h"
#include "engine/dispatcher.h"

namespace snug {

// Takes one image at a time through a model's vision tower, and holds its features until the next. Borrows
// its arguments. Only the constructor allocates.
class Tower {
 public:
  Tower(const ModelDescription& model, const ModelPlan& plan, Dispatcher& dispatcher, Arena& arena);

  // Whether it has made any progress with this image, and whether it has finished.
  [[nodiscard]] bool has_begun(const Image& image, AdapterId adapter) const {
    return digest_ == image.digest && adapter_ == adapter;
  }
  [[nodiscard]] bool has_read(const Image& image, AdapterId adapter) const {
    return has_begun(image, adapter) && next_stage_ == model_.encoder_stages.size();
  }
  [[nodiscard]] const Rows& features() const { return features_; }
  // Runs the image's next stage, so that other work can go on in between. Another image's progress is lost.
  void advance(const Image& image, AdapterId adapter);

 private:
  void cut_into_segments(const Image& image, uint32_t first_row, uint32_t end_row);

  const ModelDescription& model_;
  const ModelPlan& plan_;
  Dispatcher& dispatcher_;
  Rows features_;
  std::vector<PageTable> pages_;  // By kind of state. The tower's are all its own, in order.
  std::vector<TokenId> blank_tokens_;
  std::vector<Segment> segments_;
  std::optional<std::array<uint8_t, 32>> digest_;
  AdapterId adapter_ = 0;  // Which may change the tower too.
  uint32_t next_stage_ = 0;
};

}  // namespace snug
