#include "server/http/exchange.h"

#include <fmt/core.h>

namespace snug::server {
namespace {

struct Form {
  int status;
  int tgi_status;
  const char* tgi_type;
  const char* openai_type;
  int anthropic_status;
  const char* anthropic_type;
};

// By Rejection::Kind.
constexpr Form kForms[] = {
    {400, 400, "validation", "invalid_request_error", 400, "invalid_request_error"},
    {400, 422, "validation", "invalid_request_error", 400, "invalid_request_error"},
    {401, 401, "unauthorized", "authentication_error", 401, "authentication_error"},
    {403, 403, "forbidden", "permission_error", 403, "permission_error"},
    {404, 404, "not_found", "not_found_error", 404, "not_found_error"},
    {405, 405, "method_not_allowed", "invalid_request_error", 405, "invalid_request_error"},
    {413, 413, "validation", "invalid_request_error", 413, "request_too_large"},
    {429, 429, "overloaded", "rate_limit_error", 529, "overloaded_error"},
    {503, 503, "healthcheck", "service_unavailable_error", 503, "api_error"},
    {500, 424, "generation", "server_error", 500, "api_error"}};

Json error_body(const Rejection& rejection, Dialect dialect) {
  using Kind = Rejection::Kind;
  const Form& form = kForms[static_cast<size_t>(rejection.kind)];
  if (dialect == Dialect::endpoints_toolkit) return Json::Object{{"error", rejection.message}};
  if (dialect == Dialect::sagemaker_toolkit)
    return Json::Object{{"code", form.status}, {"type", form.openai_type}, {"message", rejection.message}};
  if (dialect == Dialect::anthropic) {
    return Json::Object{
        {"type", "error"},
        {"error", Json::Object{{"type", form.anthropic_type}, {"message", rejection.message}}}};
  }
  if (dialect == Dialect::openai || dialect == Dialect::responses) {
    // vLLM's code is the status. OpenAI's is a name.
    const Json unnamed = dialect == Dialect::openai ? Json(form.status) : Json();
    return Json::Object{
        {"error", Json::Object{{"message", rejection.message},
                               {"type", form.openai_type},
                               {"param", rejection.parameter.empty() ? Json() : rejection.parameter},
                               {"code", rejection.code.empty() ? unnamed : std::string(rejection.code)}}}};
  }
  const char* const lead = rejection.kind == Kind::invalid  ? "Input validation error: "
                           : rejection.kind == Kind::failed ? "Request failed during generation: "
                                                            : "";
  return Json::Object{{"error", lead + rejection.message}, {"error_type", form.tgi_type}};
}

}  // namespace

void Exchange::begin(int code, std::string_view type, std::string_view more_headers) {
  status = code;
  headers = fmt::format("Content-Type: {}\r\nX-Content-Type-Options: nosniff\r\n{}{}", type, cors_headers,
                        more_headers);
}

void Exchange::begin_events(std::string_view more_headers) {
  begin(200, "text/event-stream",
        fmt::format("Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n{}", more_headers));
  is_event_stream = true;
}

void Exchange::answer(const Json& value) {
  begin_json();
  output = value.dump();
}

void Exchange::add_event(const Json& value) { output += "data: " + value.dump() + "\n\n"; }

void Exchange::reject(const Rejection& rejection) {
  reply = Reply();
  if (is_event_stream && dialect == Dialect::anthropic) output += "event: error\n";
  if (is_event_stream) return add_event(error_body(rejection, dialect));
  const Form& form = kForms[static_cast<size_t>(rejection.kind)];
  const int code = dialect == Dialect::tgi         ? form.tgi_status
                   : dialect == Dialect::anthropic ? form.anthropic_status
                                                   : form.status;
  begin(code, "application/json",
        code == 429 || code == 503 || code == 529 ? "Retry-After: 1\r\n"
        : code == 401                             ? "WWW-Authenticate: Bearer\r\n"
                                                  : "");
  output = error_body(rejection, dialect).dump();
}

}  // namespace snug::server
