#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/hub/settings.h"

namespace snug::hub {

struct Response {
  long status = 0;
  std::vector<std::pair<std::string, std::string>> headers;  // Names in lower case.
  std::string origin;                                        // Who answered.
  std::string redirect_url;                                  // Absolute; empty unless this is a redirect.

  // Empty if absent.
  [[nodiscard]] std::string_view header(std::string_view name) const;
  // As in "HTTP 401: Invalid credentials", with the server's own words if it gave any.
  [[nodiscard]] std::string status_text() const;
  [[nodiscard]] bool succeeded() const { return status >= 200 && status < 300; }
};

// Takes a successful response's body piece by piece, and returns false when it wants no more. May throw.
using BodySink = std::function<bool(const Response& response, std::string_view bytes)>;

struct Request {
  std::string url;
  std::vector<std::string> headers;
  BodySink sink;  // Without one, the request is a HEAD.
  double timeout_seconds = 0;
  bool is_download = false;  // Then the time-out applies to silence, not to the whole request.
};

// Thrown for trouble that may pass: a cut, a stall, a busy server.
struct Setback {
  std::string cause;
  std::optional<double> wait_seconds;  // If the server named a time.
};

// Sends single requests over reused connections. It follows no redirects, so that the caller decides who
// sees the token. libcurl is loaded by the first request.
class Http {
 public:
  explicit Http(const Settings& settings) : settings_(settings) {}
  Http(const Http&) = delete;
  Http& operator=(const Http&) = delete;
  ~Http() { close(); }

  // Any status is a response. Without one it throws a Setback, or an Error if a retry could not help.
  Response send(const Request& request);
  // Ends the connections and gives back the libraries' memory, until the next request.
  void close();

 private:
  const Settings& settings_;
  void* handle_ = nullptr;
};

}  // namespace snug::hub
