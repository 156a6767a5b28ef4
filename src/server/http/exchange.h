#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"
#include "server/http/reply.h"
#include "server/ledger.h"

namespace snug::server {

struct HttpRequest {
  std::string method;
  std::string path;  // Without a query.
  std::string authorization;
  std::string host;
  std::optional<std::string> origin;
  std::string body;
  bool is_same_origin = false;  // So says a browser.
  bool wants_html = false;
  bool expects_continue = false;
  bool takes_chunks = true;
  std::string api_key;        // Anthropic's header.
  bool is_anthropic = false;  // It names a version of that API.
  std::string adapter;        // SageMaker's header.
};

// Whose form errors take.
enum class Dialect { tgi, openai, sagemaker_toolkit, endpoints_toolkit, responses, anthropic };

// Thrown by anything that will not serve a request.
struct Rejection {
  enum class Kind {
    malformed,
    invalid,
    unauthorised,
    forbidden,
    not_found,
    wrong_method,
    too_large,
    overloaded,
    unavailable,
    failed
  };

  Kind kind;
  std::string message;
  std::string parameter;
  std::string_view code = {};     // OpenAI's name for it, where clients act on one.
  bool is_engines_fault = false;  // A whole pass failed, so the same request may work later.
};

inline Rejection out_of_room() {
  return {Rejection::Kind::overloaded,
          "Model is overloaded: requests fill the memory that is kept for them."};
}

inline Rejection queue_is_full() {
  return {Rejection::Kind::overloaded, "Model is overloaded: its queue is full."};
}

// One request and its response.
struct Exchange {
  explicit Exchange(Ledger& ledger) : body_lease(ledger) {}

  // Each header ends with CRLF, and holds nothing that a client sent.
  void begin(int code, std::string_view type, std::string_view more_headers = "");
  void begin_json(std::string_view more_headers = "") { begin(200, "application/json", more_headers); }
  void begin_events(std::string_view more_headers = "");
  void answer(const Json& value);
  void add_event(const Json& value);
  // The response, or if that has begun its last event. Ends the reply.
  void reject(const Rejection& rejection);

  HttpRequest request;
  Ledger::Lease body_lease;
  Dialect dialect = Dialect::tgi;
  std::string cors_headers;  // For any response, an error too.

  int status = 0;  // Until it has begun.
  std::string headers;
  bool is_event_stream = false;
  std::string output;  // Of the body, and not yet taken by the connection.
  Reply reply;

  // While it is being prepared, only the preparing thread may touch the rest.
  std::atomic<bool> is_being_prepared = false;
};

}  // namespace snug::server
