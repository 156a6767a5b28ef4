#include "api/requests/prompt_images.h"

#include <algorithm>

#include "api/model.h"
#include "base/error.h"

namespace snug {
namespace {

const ImageProcessor& processor_of(Model& model, const ImageFile& file) {
  require_tower(model, file.name());
  return model.encoder().image_processor();
}

size_t count_in(std::string_view text, std::string_view part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + part.size()))
    ++count;
  return count;
}

[[noreturn]] void refuse_stray(std::string_view token) {
  refuse(
      "the prompt has images, and its text holds '{}', which this model keeps for an image's place. Take "
      "that out "
      "of the text.",
      token);
}

// With each image's replacement where its placeholder was.
std::string with_replacements(const Prompt& prompt, std::string text, const Tokenizer& tokenizer) {
  const InputImages& images = images_of(prompt);
  const ImageSpelling usual = images[0]->spell(tokenizer);
  const auto* const messages = std::get_if<Messages>(&prompt);
  if (messages != nullptr && count_in(messages->list.dump(), usual.placeholder) > 0)
    refuse_stray(usual.placeholder);
  const size_t places = count_in(text, usual.placeholder);
  if (messages == nullptr && places == 0) {
    for (size_t index = 0; index < images.size(); ++index) text.insert(0, usual.in_template);
  } else if (places != images.size()) {
    if (messages == nullptr) {
      refuse(
          "the text has {} of the placeholder '{}', but the number of images is {}. Write it once for each.",
          places, usual.placeholder, images.size());
    }
    if (places > images.size()) refuse_stray(usual.placeholder);
    refuse(
        "the model's chat template shows {} of the {} images. Put each in a message from the user, and check "
        "that the template takes images.",
        places, images.size());
  }
  std::string replaced;
  size_t done = 0;
  for (const std::shared_ptr<InputImage>& image : images) {
    const size_t place = text.find(usual.placeholder, done);
    replaced.append(text, done, place - done).append(image->spell(tokenizer).replacement);
    done = place + usual.placeholder.size();
  }
  return replaced.append(text, done);
}

// As transformers' processors do, which is unlike its tokenizers for a chat.
bool adds_special_tokens(const Prompt& prompt, const std::string& text, const Tokenizer& tokenizer) {
  if (const auto* const raw = std::get_if<RawText>(&prompt)) return raw->adds_special_tokens;
  const std::vector<TokenId>& start = tokenizer.start_tokens();
  return !start.empty() && !text.starts_with(tokenizer.bytes_of(start[0]));
}

}  // namespace

void require_tower(const Model& model, const std::string& name) {
  if (!model.description().vision)
    refuse("{}: this model takes no images, since {}.", name, model.description().why_no_images);
}

InputImage::InputImage(Model& model, ImageFile file)
    : processor_(processor_of(model, file)),
      file_(std::move(file)),
      header_(read_image_header(file_)),
      layout_(processor_.lay_out(name(), header_.orientation.turned(header_.stored))) {
  const VisionTower& tower = *model.description().vision;
  const auto [width, height] = layout_.view;
  view_tokens_ = tower.tokens_for(width, height);
  token_ = tower.image_token;
  const bool suits_tower = tower.fixed_side != 0
                               ? width == tower.fixed_side && height == tower.fixed_side
                               : width % tower.token_side() == 0 && height % tower.token_side() == 0 &&
                                     (tower.most_side == 0 || std::max(width, height) <= tower.most_side);
  if (!suits_tower || view_tokens_ == 0) {
    refuse(
        "{}: {} makes it {}x{} pixels, which the model's vision tower cannot read. Check that this file is "
        "the "
        "model's own.",
        name(), processor_.path(), width, height);
  }
}

ImageSpelling InputImage::spell(const Tokenizer& tokenizer) const {
  const std::string text = token_ < tokenizer.size() ? tokenizer.bytes_of(token_) : "";
  if (text.empty() || std::ranges::count(tokenizer.encode(text, false), token_) != 1) {
    refuse(
        "the tokenizer has no special token with the id {}, which config.json gives for images. Check that "
        "the "
        "tokenizer belongs to this model.",
        token_);
  }
  return processor_.spell(layout_, text, tokenizer);
}

const ImageViews& InputImage::views() {
  if (views_.empty()) views_ = processor_.make_views(file_, header_, layout_);
  return views_;
}

ImageTotals::ImageTotals(const InputImages& images) {
  constexpr uint64_t kViewTextBytes = 96;
  for (const std::shared_ptr<InputImage>& image : images) {
    tokens += uint64_t{image->view_count()} * image->view_tokens();
    most_view_tokens = std::max(most_view_tokens, image->view_tokens());
    text_bytes += image->view_count() * kViewTextBytes;
    view_bytes += image->view_bytes();
    file_bytes += image->file_bytes();
    working_bytes = std::max(working_bytes, image->working_bytes());
  }
}

const InputImages& images_of(const Prompt& prompt) {
  static const InputImages none;
  if (const auto* const raw = std::get_if<RawText>(&prompt)) return raw->images;
  const auto* const messages = std::get_if<Messages>(&prompt);
  return messages != nullptr ? messages->images : none;
}

// Each view is tokenized as one token and then repeated, so that the text stays short.
std::vector<TokenId> encode_with_images(const Prompt& prompt, const std::string& text,
                                        const Tokenizer& tokenizer) {
  const std::string replaced = with_replacements(prompt, text, tokenizer);
  const std::vector<TokenId> brief =
      tokenizer.encode(replaced, adds_special_tokens(prompt, replaced, tokenizer));
  std::vector<uint32_t> lengths;
  for (const std::shared_ptr<InputImage>& image : images_of(prompt))
    lengths.insert(lengths.end(), image->view_count(), image->view_tokens());
  const TokenId image_token = images_of(prompt)[0]->token();
  if (std::ranges::count(brief, image_token) != std::ssize(lengths))
    refuse_stray(tokenizer.bytes_of(image_token));
  std::vector<TokenId> tokens;
  auto length = lengths.begin();
  for (const TokenId token : brief) tokens.insert(tokens.end(), token == image_token ? *length++ : 1, token);
  return tokens;
}

std::vector<PromptImage> place_images(const InputImages& images, const std::vector<TokenId>& tokens) {
  std::vector<PromptImage> placed;
  if (images.empty()) return placed;
  const TokenId image_token = images[0]->token();
  if (static_cast<uint64_t>(std::ranges::count(tokens, image_token)) != ImageTotals(images).tokens)
    refuse("truncating the prompt would cut into an image. Allow it more tokens, or leave an image out.");
  auto next = tokens.begin();
  for (const std::shared_ptr<InputImage>& image : images) {
    for (const std::shared_ptr<const Image>& view : image->views()) {
      next = std::find(next, tokens.end(), image_token);
      placed.push_back({static_cast<uint32_t>(next - tokens.begin()), image->view_tokens(), view});
      next += image->view_tokens();
    }
  }
  return placed;
}

// Limits::with_images() gives half of its bytes to pixels.
uint64_t least_client_image_bytes(const ImageProcessor& processor, const VisionTower& tower,
                                  uint32_t view_tokens) {
  const uint64_t side = tower.token_side();
  const uint64_t view_pixels =
      std::max(view_tokens * side * side, uint64_t{tower.fixed_side} * tower.fixed_side);
  return kImageLibraryBytes + 2 * (3 * processor.most_pixels(view_pixels) + 2 * kMiB);
}

}  // namespace snug
