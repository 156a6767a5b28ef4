#include "server/routes.h"

#include <algorithm>

#include "base/error.h"
#include "server/adapter_contexts.h"
#include "server/http/failure.h"
#include "server/protocols/pooling.h"
#include "server/protocols/pooling_tasks.h"
#include "server/protocols/protocols.h"

namespace snug::server {
namespace {

using Kind = Rejection::Kind;

// A toolkit's, or with no task and a model that pools, TEI's.
Reply predict(const Context& context, Exchange& exchange, const Fields& body) {
  const pooling::Task* const task = pooling::find_task(context.settings.task);
  if (task == nullptr && context.service.model().description().pooling) {
    exchange.dialect = Dialect::tgi;
    return pooling::as_tei_does(context, exchange, body);
  }
  exchange.dialect =
      exchange.request.path == "/invocations" ? Dialect::sagemaker_toolkit : Dialect::endpoints_toolkit;
  return (task != nullptr ? task->preparer : toolkit::predict)(context, exchange, body);
}

Reply predict_or_generate(const Context& context, Exchange& exchange, const Fields& body) {
  const bool pools =
      context.service.model().description().pooling || pooling::find_task(context.settings.task) != nullptr;
  return (pools || toolkit::is_meant(context, body) ? predict : tgi::generate_either)(context, exchange,
                                                                                      body);
}

// SageMaker has one route, so the body says which protocol is meant.
Reply invoke(const Context& context, Exchange& exchange, const Fields& body) {
  const bool is_tasks = body.has("texts") && pooling::find_task(context.settings.task) != nullptr;
  if (body.has_any({"input", "query"}) && !body.has_any({"inputs", "messages"}) && !is_tasks) {
    exchange.dialect = Dialect::openai;
    return (body.has("query") ? pooling::rerank : pooling::embed)(context, exchange, body);
  }
  if (body.has("inputs") || !body.has_any({"messages", "prompt"}))
    return predict_or_generate(context, exchange, body);
  exchange.dialect = Dialect::openai;
  return (body.has("messages") ? openai::chat : openai::complete)(context, exchange, body);
}

constexpr Route kRoutes[] = {
    {"/", Dialect::tgi, predict_or_generate},
    {"/generate", Dialect::tgi, tgi::generate},
    {"/generate_stream", Dialect::tgi, tgi::generate_stream},
    {"/tokenize", Dialect::tgi, tokens::tokenize},
    {"/chat_tokenize", Dialect::tgi, tokens::tokenize_chat},
    {"/detokenize", Dialect::openai, tokens::detokenize},
    {"/v1/responses", Dialect::responses, responses::create},
    {"/v1/responses/input_tokens", Dialect::responses, responses::count_tokens},
    {"/v1/messages", Dialect::anthropic, messages::create},
    {"/v1/messages/count_tokens", Dialect::anthropic, messages::count_tokens},
    {"/v1/chat/completions", Dialect::openai, openai::chat},
    {"/v1/completions", Dialect::openai, openai::complete},
    {"/v1/embeddings", Dialect::openai, pooling::embed},
    {"/v1/rerank", Dialect::openai, pooling::rerank},
    {"/v2/rerank", Dialect::openai, pooling::rerank},
    {"/rerank", Dialect::openai, pooling::rerank},
    {"/v1/score", Dialect::openai, pooling::score},
    {"/score", Dialect::openai, pooling::score},
    {"/classify", Dialect::openai, pooling::classify},
    {"/embed", Dialect::tgi, pooling::tei::embed},
    {"/similarity", Dialect::tgi, pooling::tei::similarity},
    {"/invocations", Dialect::tgi, invoke},
    {"/predict", Dialect::endpoints_toolkit, predict},
    {"/pipeline", Dialect::endpoints_toolkit, toolkit::stream},
};

std::optional<Rejection> prepare_from(const Context& context, Exchange& exchange,
                                      const std::function<const Json&()>& read_body) {
  try {
    try {
      const Route* const route = find_route(exchange.request.path);
      if (route == nullptr) throw no_such_route();
      exchange.dialect = route->dialect;
      const Fields body(read_body(), "the body");
      const Context* const adapted = find_adapter_context(context, exchange.request, body);
      exchange.reply = route->preparer(adapted != nullptr ? *adapted : context, exchange, body);
      return std::nullopt;
    } catch (const BadField& field) {
      throw Rejection{Kind::invalid, fmt::format("`{}` {}", field.name, field.complaint), field.name};
    } catch (const Error& error) {
      throw Rejection{error.kind() == ErrorKind::failed ? Kind::failed : Kind::invalid, error.what()};
    } catch (const std::exception& error) {
      throw unexpected_failure(error);
    }
  } catch (const Rejection& rejection) {
    exchange.reject(rejection);
    return rejection;
  }
}

}  // namespace

const Route* find_route(std::string_view path) {
  const Route* const found = std::ranges::find(kRoutes, path, &Route::path);
  return found == std::end(kRoutes) ? nullptr : found;
}

Rejection no_such_route() { return {Kind::not_found, "there is no such route. See /openapi.json."}; }

std::optional<Rejection> prepare(const Context& context, Exchange& exchange) {
  Json body;
  return prepare_from(context, exchange, [&]() -> const Json& {
    body = parse_body(std::exchange(exchange.request.body, {}), context.limits.json_values);
    static_cast<void>(exchange.body_lease.resize(0));
    return body;
  });
}

std::optional<Rejection> prepare(const Context& context, Exchange& exchange, const Json& body) {
  return prepare_from(context, exchange, [&]() -> const Json& { return body; });
}

}  // namespace snug::server
