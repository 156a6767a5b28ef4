#pragma once

#include <fmt/core.h>

#include <exception>

#include "server/http/exchange.h"

namespace snug::server {

// So that it ends one request, and not the thread that serves them all.
inline Rejection unexpected_failure(const std::exception& error) {
  const bool lacks_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  return {Rejection::Kind::failed,
          fmt::format("the server could not finish this request: {}. Try it again.",
                      lacks_memory ? "the system refused a little memory" : error.what())};
}

}  // namespace snug::server
