#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace snug::server {

struct Endpoint {
  std::string host = "127.0.0.1";
  uint32_t port = 8080;                    // 0 lets the system choose.
  std::optional<std::string> socket_path;  // Instead of those.
  // See OriginGuard. All are in lower case, and "*" is any.
  std::vector<std::string> allowed_hosts;
  std::vector<std::string> allowed_origins;
};

// A listening socket that never blocks. It removes its file, if it has one.
class Listener {
 public:
  explicit Listener(const Endpoint& endpoint);
  ~Listener();
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  [[nodiscard]] int socket() const { return socket_.number(); }
  // "http://127.0.0.1:8080", or the file's path.
  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] bool is_on_loopback() const { return is_on_loopback_; }
  // None, if no client is waiting.
  [[nodiscard]] Descriptor accept() const;

 private:
  void bind_to_port(const Endpoint& endpoint);
  void bind_to_file(const std::string& path);

  Descriptor socket_;
  std::string address_;
  bool has_file_ = false;
  bool is_on_loopback_ = false;
};

}  // namespace snug::server
