#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "server/http/exchange.h"

namespace snug::server {

// Reads one HTTP/1.1 request into `request`, which it borrows. Boost.Beast does the work, out of everyone's
// sight.
class RequestParser {
 public:
  explicit RequestParser(HttpRequest& request);
  ~RequestParser();

  // Returns how many bytes it took: none, if it needs more. It stops after the headers. Throws Rejection.
  size_t put(std::string_view input);
  [[nodiscard]] bool has_headers() const;
  [[nodiscard]] bool is_done() const;
  // Both need the headers. A chunked body has no length.
  [[nodiscard]] std::optional<uint64_t> body_length() const;
  [[nodiscard]] bool keeps_alive() const;

 private:
  class Beast;
  std::unique_ptr<Beast> beast_;
};

}  // namespace snug::server
