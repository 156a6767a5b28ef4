#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "server/http/connection.h"
#include "server/http/listener.h"

namespace snug::server {

// Serves every connection from one thread, which waits for nothing else. Borrows its arguments.
class HttpLoop {
 public:
  HttpLoop(const Listener& listener, Handler& handler, Ledger& ledger, size_t most_connections);

  // Until `is_draining` is true and no request is being answered, or abandon().
  void run(const std::function<bool()>& is_draining);
  // For any thread.
  void allow_connections(size_t count);
  // Both are for any thread, and for signal handlers.
  void wake() const;
  void abandon();

 private:
  void accept_clients();
  [[nodiscard]] bool make_room();

  const Listener& listener_;
  Handler& handler_;
  Ledger& ledger_;
  std::atomic<size_t> most_connections_;
  Descriptor bell_;
  std::atomic<bool> is_abandoned_ = false;
  bool is_full_ = false;
  std::vector<std::unique_ptr<Connection>> connections_;
};

}  // namespace snug::server
