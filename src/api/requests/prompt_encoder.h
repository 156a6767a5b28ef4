#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/requests/request.h"
#include "chat/chat_format.h"
#include "chat/chat_template.h"
#include "text/tokenizer.h"

namespace snug {

class ImageProcessor;

// Turns prompts into tokens with a model's own template and tokenizer. Each is loaded when first needed, so
// that its memory can be counted first and a fault in one that goes unused stops nothing. After that the
// folder is not needed.
class PromptEncoder {
 public:
  explicit PromptEncoder(std::string folder, ChatOptions options = {},
                         std::optional<uint32_t> most_image_tokens = std::nullopt)
      : folder_(std::move(folder)), options_(std::move(options)), most_image_tokens_(most_image_tokens) {}

  // Call it first. Where that folder has a tokenizer or a template, it takes the place of the model's.
  void use_adapter(std::string folder) { adapter_folder_ = std::move(folder); }
  [[nodiscard]] const std::string& tokenizer_folder() const {
    return !adapter_folder_.empty() && Tokenizer::exists(adapter_folder_) ? adapter_folder_ : folder_;
  }
  [[nodiscard]] bool has_tokenizer() const { return tokenizer_ || Tokenizer::exists(tokenizer_folder()); }
  [[nodiscard]] bool has_template() { return chat_template().has_value(); }
  const std::optional<ChatTemplate>& chat_template();
  // Refuses if there is none.
  const Tokenizer& tokenizer();
  // Refuses if there is none.
  const ImageProcessor& image_processor();
  // Of the answer to such a prompt. Only messages get one with reasoning or calls.
  const ChatFormat& format_for(const Prompt& prompt);

  // What the tokenizer is given, but that an image is only its placeholder. Not for token ids.
  std::string text_of(const Prompt& prompt);
  std::vector<TokenId> encode(const Prompt& prompt);
  // The same, where `text` is its text_of().
  std::vector<TokenId> encode(const Prompt& prompt, const std::string& text);

  // The size of the prompt as the user gave it, and a bound on what encode() holds for that size.
  static uint64_t size_bytes(const Prompt& prompt);
  static uint64_t working_bytes(uint64_t prompt_bytes);

 private:
  std::string folder_;
  ChatOptions options_;
  std::string adapter_folder_;
  std::optional<uint32_t> most_image_tokens_;
  std::optional<Tokenizer> tokenizer_;
  std::shared_ptr<const ImageProcessor> image_processor_;
  bool template_is_loaded_ = false;
  std::optional<ChatTemplate> template_;
  std::optional<ChatFormat> format_;
};

}  // namespace snug
