// The routes of TGI and vLLM that turn text into tokens and back.

#include "base/error.h"
#include "base/string_util.h"
#include "server/protocols/chat_request.h"
#include "server/protocols/full_context.h"
#include "server/protocols/json_pieces.h"
#include "server/protocols/pooling_work.h"
#include "server/protocols/protocols.h"
#include "server/protocols/request_images.h"
#include "server/served_models.h"
#include "text/unicode/unicode.h"

namespace snug::server::tokens {
namespace {

// For as long as the response is being written.
void hold(Exchange& exchange, const std::string& text, const std::vector<TokenId>& tokens) {
  if (!exchange.body_lease.resize(text.capacity() + tokens.capacity() * sizeof(TokenId))) throw out_of_room();
}

Messages read_messages(const Context& context, const Fields& body) {
  for (const std::string_view name : {"chat_template", "documents", "tool_prompt"})
    body.reject_unless(name, {});
  return read_chat(context, body, body.values_left_of(context.limits.json_values));
}

// The tokenizer keeps no offsets, so each token's text is looked for where the last one's ended.
Reply write_places(std::string& out, const Tokenizer& tokenizer, std::string_view text,
                   std::span<const TokenId> tokens) {
  size_t at = 0;
  size_t characters = 0;
  const auto item = [&](size_t index) -> Json {
    const std::string bytes = tokenizer.bytes_of(tokens[index]);
    const std::string_view rest = text.substr(at);
    const std::string_view wanted = rest.starts_with(bytes) ? bytes : trim(bytes);
    const size_t found = rest.substr(0, wanted.size() + 16).find(wanted);
    const bool is_added = tokenizer.is_special(tokens[index]) && found == std::string_view::npos;
    const std::string_view taken =
        found == std::string_view::npos ? "" : rest.substr(0, found + wanted.size());
    const size_t start = characters;
    at += taken.size();
    characters += count_characters(taken);
    return Json::Object{{"id", tokens[index]},
                        {"text", std::string(taken)},
                        {"start", is_added ? 0 : start},
                        {"stop", is_added ? 0 : characters}};
  };
  co_yield write_list(out, 0, tokens.size(), item);
}

Reply write_for_tgi(Exchange& exchange, const Tokenizer& tokenizer, std::string text,
                    std::vector<TokenId> tokens, bool is_chat) {
  exchange.begin_json();
  std::string& out = exchange.output;
  if (is_chat) out += R"({"tokenize_response": )";
  co_yield write_places(out, tokenizer, text, tokens);
  if (!is_chat) co_return;
  out += R"(, "templated_text": ")";
  co_yield write_text(out, text);
  out += "\"}";
}

Reply write_for_vllm(Exchange& exchange, const Tokenizer& tokenizer, uint32_t context_tokens,
                     std::vector<TokenId> tokens, bool has_names) {
  const auto id_at = [&](size_t index) { return Json(tokens[index]); };
  const auto name_at = [&](size_t index) { return Json(tokenizer.name_of(tokens[index])); };
  exchange.begin_json();
  std::string& out = exchange.output;
  out += fmt::format(R"({{"count": {}, "max_model_len": {}, "tokens": )", tokens.size(), context_tokens);
  co_yield write_list(out, 0, tokens.size(), id_at);
  out += has_names ? R"(, "token_strs": )" : R"(, "token_strs": null)";
  if (has_names) co_yield write_list(out, 0, tokens.size(), name_at);
  out += '}';
}

Reply write_decoded(Exchange& exchange, const Tokenizer& tokenizer, std::vector<TokenId> tokens) {
  exchange.begin_json();
  std::string& out = exchange.output;
  out += R"({"prompt": ")";
  TextStream stream(tokenizer, std::span<const TokenId>());
  stream.show_special_tokens();
  for (const TokenId token : tokens) {
    append_escaped(out, stream.push(token));
    co_yield Reply::Pause::for_client;
  }
  append_escaped(out, stream.finish());
  out += "\"}";
}

Reply tokenize_for_vllm(const Context& context, Exchange& exchange, const Fields& body) {
  exchange.dialect = Dialect::openai;
  const bool is_chat = body.has("messages");
  Model* const pooling = is_chat ? nullptr : find_pooling_model(context, body);
  if (pooling == nullptr) resolve_model(context, body);
  const bool adds_special = body.flag("add_special_tokens").value_or(!is_chat);
  std::vector<TokenId> tokens;
  if (is_chat) {
    const Prompt prompt = read_messages(context, body);
    tokens = encode(context, prompt);
    if (adds_special)
      tokens = encode(context,
                      RawText{context.encoder().text_of(prompt), true, std::get<Messages>(prompt).images});
  } else {
    if (!body["prompt"].is_string()) reject_field("prompt", "must be a string");
    const RawText raw{body["prompt"].string(), adds_special};
    check_prompt_size(context, raw.text.size());
    tokens = pooling != nullptr ? pooling->encoder().encode(raw) : encode(context, raw);
  }
  hold(exchange, "", tokens);
  return write_for_vllm(exchange, pooling != nullptr ? pooling->encoder().tokenizer() : context.tokenizer(),
                        full_context_tokens(context, pooling != nullptr ? *pooling : context.service.model()),
                        std::move(tokens), body.flag("return_token_strs").value_or(false));
}

}  // namespace

Reply tokenize(const Context& context, Exchange& exchange, const Fields& body) {
  if (!body.has("inputs") && body.has_any({"prompt", "messages"}))
    return tokenize_for_vllm(context, exchange, body);
  RawText raw =
      read_markdown_images(context, tgi::inputs_of(body), body.flag("add_special_tokens").value_or(true));
  std::vector<TokenId> tokens = encode(context, raw);
  hold(exchange, raw.text, tokens);
  return write_for_tgi(exchange, context.tokenizer(), std::move(raw.text), std::move(tokens), false);
}

Reply tokenize_chat(const Context& context, Exchange& exchange, const Fields& body) {
  const Prompt prompt = read_messages(context, body);
  std::vector<TokenId> tokens = encode(context, prompt);
  std::string text = context.encoder().text_of(prompt);
  hold(exchange, text, tokens);
  return write_for_tgi(exchange, context.tokenizer(), std::move(text), std::move(tokens), true);
}

Reply detokenize(const Context& context, Exchange& exchange, const Fields& body) {
  Model* const pooling = find_pooling_model(context, body);
  if (pooling == nullptr) resolve_model(context, body);
  const Model& model = pooling != nullptr ? *pooling : context.service.model();
  const Tokenizer& tokenizer = pooling != nullptr ? pooling->encoder().tokenizer() : context.tokenizer();
  if (!body.has("tokens")) reject_field("tokens", "must be a list of token ids");
  std::vector<TokenId> tokens = token_ids_of(body["tokens"], "tokens");
  // A model may have more entries than its tokenizer, and they have no text.
  check_tokens(tokens, "tokens",
               std::max(model.description().vocabulary_size, static_cast<uint32_t>(tokenizer.size())));
  hold(exchange, "", tokens);
  return write_decoded(exchange, tokenizer, std::move(tokens));
}

}  // namespace snug::server::tokens
