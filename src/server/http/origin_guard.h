#pragma once

#include "server/http/exchange.h"
#include "server/http/listener.h"

namespace snug::server {

// Keeps web pages from driving the server through their visitors' browsers. A page on another site gives
// itself away by its Origin. One that points its own name at this machine (DNS rebinding) does so by its
// Host. Borrows the endpoint.
class OriginGuard {
 public:
  OriginGuard(const Endpoint& endpoint, bool is_on_loopback)
      : endpoint_(endpoint), is_on_loopback_(is_on_loopback) {}

  // Throws Rejection. Gives a response to an allowed origin its CORS headers.
  void admit(Exchange& exchange) const;

  // A browser's question whether it may send a request, which never carries the key.
  static bool is_preflight(const HttpRequest& request) {
    return request.method == "OPTIONS" && request.origin;
  }
  static void answer_preflight(Exchange& exchange);

 private:
  [[nodiscard]] bool allows_host(std::string_view host) const;

  const Endpoint& endpoint_;
  bool is_on_loopback_;
};

}  // namespace snug::server
