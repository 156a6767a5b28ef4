#pragma once

#include <optional>
#include <string_view>

#include "server/protocols/work.h"

// The routes that take a body. Nothing here needs a socket.
namespace snug::server {

// Checks a body and submits its work, or throws Rejection or BadField. Returns what will write the response.
using Preparer = Reply (*)(const Context& context, Exchange& exchange, const Fields& body);

struct Route {
  std::string_view path;
  Dialect dialect;
  Preparer preparer;
};

// Null if there is none.
const Route* find_route(std::string_view path);
Rejection no_such_route();

// Gives the exchange its reply, by its request's path and body. Otherwise it writes the error as the
// response, and returns it. For one thread at a time.
std::optional<Rejection> prepare(const Context& context, Exchange& exchange);
// The same, for a body that has been parsed.
std::optional<Rejection> prepare(const Context& context, Exchange& exchange, const Json& body);

}  // namespace snug::server
