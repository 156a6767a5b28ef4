#include "server/protocols/request_images.h"

#include <algorithm>

#include "api/requests/prompt_images.h"
#include "base/error.h"
#include "server/protocols/chat_request.h"
#include "server/protocols/full_context.h"

namespace snug::server {
namespace {

bool is_image_part(const Json& part) {
  const Json& type = part["type"];
  return type.is_string() &&
         (type.string() == "image_url" || type.string() == "image" || type.string() == "input_image");
}

// OpenAI's form, and those that vLLM and transformers take.
const std::string& url_of(const Json& part) {
  for (const Json* const url :
       {&part["image_url"]["url"], &part["image_url"], &part["url"], &part["image"]}) {
    if (url->is_string()) return url->string();
  }
  reject_field(
      "messages",
      R"(holds an image without a URL. Write it as {"type": "image_url", "image_url": {"url": "data:..."}})");
}

void add_image(const Context& context, std::string_view url, InputImages& images) {
  if (images.size() == kMostImages) refuse("a prompt may have at most {} images. Send fewer.", kMostImages);
  Model& model = context.service.model();
  const std::string name = fmt::format("image {}", images.size() + 1);
  if (context.settings.model.image_tokens == 0U)
    refuse("{}: this server takes no images, since it was started with --max-image-tokens 0. Send only text.",
           name);
  require_tower(model, name);
  images.push_back(std::make_shared<InputImage>(model, ImageFile::from_data_url(name, url)));
  const uint32_t most_tokens = model.plan().models[0].workload.image_tokens;
  const uint64_t all_tokens = ImageTotals(images).tokens;
  const uint32_t context_tokens = full_context_tokens(context);
  if (const uint32_t tokens = images.back()->view_tokens(); tokens > most_tokens) {
    if (all_tokens < context_tokens) {
      leave_for_more_memory(context, fmt::format("{} takes {} tokens, and the budget has room for one of {}.",
                                                 name, tokens, most_tokens));
    }
    refuse(
        "{0}: it takes {1} tokens, and this server has room for an image of {2}. Send a smaller one, or "
        "start the "
        "server with --max-image-tokens {2}, which scales images down, or with more --ram or --context.",
        name, tokens, most_tokens);
  }
  if (all_tokens >= context_tokens) {
    refuse(
        "This model's maximum context length is {} tokens. However, your images take {} or more. Send fewer "
        "or "
        "smaller ones, or start the server with --max-image-tokens or a longer --context.",
        context_tokens, all_tokens);
  }
}

}  // namespace

bool has_image_part(const Json& content) {
  return content.is_array() && std::ranges::any_of(content.array(), is_image_part);
}

std::string read_marked_content(const Context& context, const Json& content, InputImages& images) {
  std::string marked;
  for (const Json& part : content.array()) {
    if (!is_image_part(part)) {
      marked.append(read_text_part(part)).append(2, kPartMark);
      continue;
    }
    marked += kPartMark + std::to_string(images.size()) + kPartMark;
    try {
      add_image(context, url_of(part), images);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::bad_input) throw;
      reject_field("messages", fmt::format("holds an `image_url` that is refused: {}", error.what()));
    }
  }
  return marked;
}

InputImages settle_images(Json::Array& messages, const InputImages& images) {
  InputImages ordered;
  for (const size_t number : split_at_images(messages)) ordered.push_back(images.at(number));
  return ordered;
}

RawText read_markdown_images(const Context& context, const std::string& text, bool adds_special_tokens) {
  constexpr std::string_view kOpening = "![](";
  const bool takes_images = context.service.model().description().vision.has_value();
  RawText raw{.adds_special_tokens = adds_special_tokens};
  size_t done = 0;
  for (size_t start = text.find(kOpening); start != std::string::npos;
       start = text.find(kOpening, start + 1)) {
    const std::string_view rest = std::string_view(text).substr(start + kOpening.size());
    // Any other link is just text.
    const bool is_fetched = rest.starts_with("http://") || rest.starts_with("https://");
    if (!rest.starts_with("data:") && !(takes_images && is_fetched)) continue;
    const size_t length = rest.find(')');
    if (length == std::string_view::npos) break;
    add_image(context, rest.substr(0, length), raw.images);
    raw.text.append(text, done, start - done)
        .append(raw.images.back()->spell(context.tokenizer()).in_template);
    start += kOpening.size() + length;
    done = start + 1;
  }
  raw.text.append(text, done);
  return raw;
}

InputImages read_image_list(const Context& context, const Json& urls) {
  InputImages images;
  if (urls.is_null()) return images;
  if (!urls.is_array() || !std::ranges::all_of(urls.array(), &Json::is_string))
    reject_field("images", "must be a list of data URLs");
  for (const Json& url : urls.array()) add_image(context, url.string(), images);
  return images;
}

}  // namespace snug::server
