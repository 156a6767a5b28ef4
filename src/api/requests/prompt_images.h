#pragma once

#include "api/requests/request.h"
#include "graph/vision.h"
#include "image/processor.h"

// A prompt's images, from their files to the pixels that a job carries.
namespace snug {

class Model;

inline constexpr size_t kMostImages = 256;  // In one prompt.

// Only its header is read at first, which is enough to count its tokens and its bytes. Borrows the model.
class InputImage {
 public:
  // Refuses an image that the model cannot take.
  InputImage(Model& model, ImageFile file);

  [[nodiscard]] const std::string& name() const { return file_.name(); }
  [[nodiscard]] uint32_t view_count() const { return layout_.view_count(); }
  [[nodiscard]] uint32_t view_tokens() const { return view_tokens_; }
  [[nodiscard]] TokenId token() const { return token_; }
  [[nodiscard]] ImageSpelling spell(const Tokenizer& tokenizer) const;

  // Decodes it the first time. Refuses it if it is damaged.
  const ImageViews& views();
  [[nodiscard]] uint64_t view_bytes() const { return layout_.view_bytes(); }
  [[nodiscard]] uint64_t file_bytes() const { return file_.held_bytes(); }
  // What that first time takes besides.
  [[nodiscard]] uint64_t working_bytes() const { return layout_.working_bytes(header_); }

 private:
  const ImageProcessor& processor_;
  ImageFile file_;
  ImageHeader header_;
  ImageLayout layout_;
  uint32_t view_tokens_;
  TokenId token_;
  ImageViews views_;
};

// Refuses the image of that name if the model takes none.
void require_tower(const Model& model, const std::string& name);

// Of all of a prompt's images.
struct ImageTotals {
  explicit ImageTotals(const InputImages& images);

  uint64_t tokens = 0;
  uint32_t most_view_tokens = 0;
  uint64_t text_bytes = 0;  // A bound on what they add to the prompt's text.
  uint64_t view_bytes = 0;
  uint64_t file_bytes = 0;
  uint64_t working_bytes = 0;  // They are decoded one at a time.
};

const InputImages& images_of(const Prompt& prompt);

// For a prompt that has images. `text` has a placeholder for each, which becomes its tokens.
std::vector<TokenId> encode_with_images(const Prompt& prompt, const std::string& text,
                                        const Tokenizer& tokenizer);
// Decodes them, and finds their tokens. Refuses a prompt that has lost some of those.
std::vector<PromptImage> place_images(const InputImages& images, const std::vector<TokenId>& tokens);

// The least that a server needs for its clients' images, if a view may have so many tokens.
uint64_t least_client_image_bytes(const ImageProcessor& processor, const VisionTower& tower,
                                  uint32_t view_tokens);

}  // namespace snug
