#include "api/requests/prompt_encoder.h"

#include <algorithm>

#include "api/requests/prompt_images.h"
#include "base/error.h"
#include "chat/final_message.h"
#include "chat/template_files.h"
#include "checkpoint/model_path.h"

namespace snug {
namespace {

// Templates copy the text a few times, and add some of their own.
uint64_t rendering_bytes(uint64_t prompt_bytes) { return kMiB + 12 * prompt_bytes; }
uint64_t most_rendered_bytes(uint64_t prompt_bytes) { return 16 * kKiB + 2 * prompt_bytes; }

}  // namespace

const Tokenizer& PromptEncoder::tokenizer() {
  if (!has_tokenizer()) {
    refuse(
        "{}: it holds no tokenizer.json. Copy in the model's tokenizer files, or give the prompt with "
        "--token-ids.",
        folder_);
  }
  if (!tokenizer_) tokenizer_ = Tokenizer::load(tokenizer_folder());
  return *tokenizer_;
}

const std::optional<ChatTemplate>& PromptEncoder::chat_template() {
  if (template_is_loaded_) return template_;
  const auto adapter_has = [&](const char* name) {
    return !adapter_folder_.empty() && model_path::is_file(join_path(adapter_folder_, name));
  };
  // A template takes its special tokens from the tokenizer's config.
  if (adapter_has("tokenizer_config.json")) {
    template_ = ChatTemplate::load(adapter_folder_, options_);
  } else if (!options_.chat_template && adapter_has("chat_template.jinja")) {
    options_.chat_template = read_template_file(join_path(adapter_folder_, "chat_template.jinja"));
  }
  if (!template_) template_ = ChatTemplate::load(folder_, options_);
  template_is_loaded_ = true;
  return template_;
}

const ImageProcessor& PromptEncoder::image_processor() {
  if (!image_processor_) image_processor_ = ImageProcessor::load(folder_, most_image_tokens_);
  return *image_processor_;
}

const ChatFormat& PromptEncoder::format_for(const Prompt& prompt) {
  static const ChatFormat plain;
  if (!std::holds_alternative<Messages>(prompt) || !has_template()) return plain;
  if (!format_) format_.emplace(*template_, tokenizer());
  return *format_;
}

std::string PromptEncoder::text_of(const Prompt& prompt) {
  if (const auto* raw = std::get_if<RawText>(&prompt)) return raw->text;
  if (!has_template()) {
    refuse(
        "{}: the model has no chat template, so it takes no messages or system prompt. Give it plain text, "
        "pass --chat-template, or use an instruction-tuned model.",
        folder_);
  }
  ChatInput input;
  const auto& messages = std::get<Messages>(prompt);
  input.messages = messages.list;
  input.tools = messages.tools;
  input.extras = messages.variables;
  input.add_generation_prompt = messages.adds_generation_prompt;
  input.most_bytes = rendering_bytes(size_bytes(prompt));
  try {
    if (messages.continues_final_message) return render_left_open(*template_, std::move(input));
    return template_->render(input);
  } catch (const Error& error) {
    // Its allowance follows the prompt, so no budget would help.
    if (error.kind() == ErrorKind::does_not_fit) throw Error(ErrorKind::bad_input, error.what());
    throw;
  }
}

std::vector<TokenId> PromptEncoder::encode(const Prompt& prompt) {
  if (const auto* tokens = std::get_if<std::vector<TokenId>>(&prompt)) return *tokens;
  return encode(prompt, text_of(prompt));
}

std::vector<TokenId> PromptEncoder::encode(const Prompt& prompt, const std::string& text) {
  if (!images_of(prompt).empty()) return encode_with_images(prompt, text, tokenizer());
  const auto* const raw = std::get_if<RawText>(&prompt);
  return tokenizer().encode(text, raw != nullptr && raw->adds_special_tokens);
}

uint64_t PromptEncoder::size_bytes(const Prompt& prompt) {
  const uint64_t image_bytes = ImageTotals(images_of(prompt)).text_bytes;
  if (const auto* raw = std::get_if<RawText>(&prompt)) return raw->text.size() + image_bytes;
  const auto* const messages = std::get_if<Messages>(&prompt);
  if (messages == nullptr) return 0;
  const auto size_of = [](const Json& value) { return value.is_null() ? 0 : value.dump().size(); };
  return size_of(messages->list) + size_of(messages->variables) + size_of(messages->tools) + image_bytes;
}

uint64_t PromptEncoder::working_bytes(uint64_t prompt_bytes) {
  return 2 * prompt_bytes + std::max(rendering_bytes(prompt_bytes),
                                     most_rendered_bytes(prompt_bytes) +
                                         Tokenizer::encoding_peak_bytes(most_rendered_bytes(prompt_bytes)));
}

}  // namespace snug
