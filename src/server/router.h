#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "server/http/connection.h"
#include "server/http/origin_guard.h"
#include "server/monitoring/metrics.h"
#include "server/protocols/work.h"

namespace snug::server {

// Answers the quick routes at once. Requests with a body are prepared one at a time on another thread, which
// bounds the memory that parsing and tokenizing take, and keeps health checks from waiting for them.
class Router final : public Handler {
 public:
  Router(const Settings& settings, bool is_on_loopback, Metrics& metrics)
      : settings_(settings), origins_(settings.endpoint, is_on_loopback), metrics_(metrics) {}

  // For any thread. Until the first, the model is loading. The context must outlive all requests.
  void set_ready(const Context& context) { context_ = &context; }
  void start_draining() { is_draining_ = true; }
  [[nodiscard]] bool is_ready() const { return context_ != nullptr; }
  [[nodiscard]] bool is_draining() const { return is_draining_; }

  uint64_t admit(Exchange& exchange) override;
  void handle(const std::shared_ptr<Exchange>& exchange) override;
  void count_rejection(const Rejection& rejection) override;

  // The other thread's work, until stop(). Calls `on_prepared` after each request.
  void prepare_requests(const std::function<void()>& on_prepared);
  void stop();

 private:
  void answer_quickly(Exchange& exchange);

  const Settings& settings_;
  OriginGuard origins_;
  Metrics& metrics_;
  std::atomic<const Context*> context_ = nullptr;
  std::atomic<bool> is_draining_ = false;

  std::mutex mutex_;
  std::condition_variable has_news_;
  std::deque<std::weak_ptr<Exchange>> unprepared_;
  bool is_stopping_ = false;
};

}  // namespace snug::server
