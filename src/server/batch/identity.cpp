#include "server/batch/identity.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "server/batch/digest.h"

namespace snug::server::batch {
namespace {

// A Hub id stays as it is.
std::string real_path(const std::string& model) {
  const std::unique_ptr<char, void (*)(void*)> real(realpath(model.c_str(), nullptr), std::free);
  return real ? real.get() : model;
}

std::string digest_of(std::string_view text) {
  return fmt::format("#{:08x}", Hasher().add(text).short_digest());
}

}  // namespace

std::string identity_of(const Order& order) {
  const ModelOptions& model = order.settings.model;
  std::string identity = real_path(model.model);
  const auto add = [&](std::string_view option, const auto& value) {
    identity += fmt::format(" --{} {}", option, value);
  };

  std::vector<AdapterOption> adapters = model.adapters;
  std::ranges::sort(adapters, {}, &AdapterOption::name);
  for (const AdapterOption& adapter : adapters)
    add("lora", (adapter.name.empty() ? "" : adapter.name + "=") + real_path(adapter.path));
  if (model.embedder) add("embedder", real_path(*model.embedder));
  if (model.reranker) add("reranker", real_path(*model.reranker));
  if (model.pools) add("runner", "pooling");

  if (model.narrowing.quantise != nullptr)
    add("quantize", model.narrowing.quantise == &kQ40 ? "int4" : "int8");
  if (model.narrowing.dtype != nullptr) add("dtype", model.narrowing.dtype == &kF16 ? "f16" : "bf16");
  if (model.has_q8_cache) add("kv-dtype", "q8");

  if (model.context_tokens) add("context", *model.context_tokens);
  if (model.image_tokens) add("max-image-tokens", *model.image_tokens);
  if (order.settings.most_input_tokens) add("max-input-tokens", *order.settings.most_input_tokens);
  if (order.usual_new_tokens != kUsualAnswerTokens) add("max-new-tokens", order.usual_new_tokens);

  const ChatOptions& chat = model.chat;
  if (chat.chat_template) add("chat-template", digest_of(chat.chat_template->text));
  if (!chat.variables.is_null()) add("default-chat-template-kwargs", digest_of(chat.variables.dump()));
  if (chat.content != ChatOptions::Content::automatic)
    add("chat-template-content-format", chat.content == ChatOptions::Content::string ? "string" : "openai");
  if (!chat.call_parser.empty()) add("tool-call-parser", chat.call_parser);
  if (!chat.reasoning_parser.empty()) add("reasoning-parser", chat.reasoning_parser);
  return identity;
}

}  // namespace snug::server::batch
