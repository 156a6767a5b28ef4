#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "graph/description.h"
#include "graph/pass.h"

// Where patches lie in an image, and images in a pass. Every back end goes by these.
namespace snug {

struct Span {
  uint32_t first = 0;
  uint32_t end = 0;
};

// A tower takes an image's tokens window by window, and each token's patches together, all row by row. So a
// token or a window is a run of patches.
class PatchGrid {
 public:
  struct Place {
    uint32_t row = 0;
    uint32_t column = 0;
  };

  PatchGrid(const VisionTower& tower, const Image& image);

  [[nodiscard]] uint32_t token_count() const { return token_rows_ * token_columns_; }
  [[nodiscard]] uint32_t patch_count() const { return token_count() * merge_side_ * merge_side_; }
  [[nodiscard]] uint32_t patch_rows() const { return token_rows_ * merge_side_; }
  [[nodiscard]] uint32_t patch_columns() const { return token_columns_ * merge_side_; }
  [[nodiscard]] Place place_of_patch(uint32_t patch) const;
  [[nodiscard]] Span window_of(uint32_t patch) const;
  // A prompt has no windows.
  [[nodiscard]] uint32_t order_in_prompt(uint32_t token) const;

 private:
  struct Token {
    Place place;
    Span window;
  };
  [[nodiscard]] Token locate(uint32_t token) const;

  uint32_t merge_side_;
  uint32_t token_rows_;
  uint32_t token_columns_;
  uint32_t window_side_;
};

// What rotary embeddings turn by: a position, a row and a column. For text, all three are the same.
using Coordinates = std::array<uint32_t, 3>;
inline constexpr uint8_t kRowAxis = 1;
inline constexpr uint8_t kColumnAxis = 2;

Coordinates coordinates_of(const ModelDescription& model, const Segment& segment, uint32_t position);
// Null for a token of text.
const PromptImage* image_at(std::span<const PromptImage> images, uint32_t position);
TokenId looked_up_token(const ModelDescription& model, const Segment& segment, uint32_t position);
// The positions that attention sees from this one.
Span seen_from(const StateKind& kind, const Segment& segment, uint32_t position);

// Calls visit(first row, first token of the image, count) for each run of an image's tokens among a pass's
// rows. If there are fewer rows than tokens, only the logit rows are left.
template <typename Visit>
void for_each_image_run(std::span<const Segment> segments, size_t row_count, const Visit& visit) {
  size_t token_count = 0;
  for (const Segment& segment : segments) token_count += segment.tokens.size();
  size_t row = 0;
  for (const Segment& segment : segments) {
    const auto end = static_cast<uint32_t>(segment.first_position + segment.tokens.size());
    const uint32_t first = row_count < token_count ? end - segment.logit_rows : segment.first_position;
    for (const PromptImage& image : segment.images) {
      const Span both{std::max(first, image.first_token), std::min(end, image.end_token())};
      if (both.first < both.end)
        visit(row + both.first - first, both.first - image.first_token, both.end - both.first);
    }
    row += end - first;
  }
}

}  // namespace snug
