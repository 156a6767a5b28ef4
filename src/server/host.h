#pragma once

#include <functional>
#include <optional>

#include "server/protocols/responses/store.h"
#include "server/protocols/work.h"

namespace snug::server {

// A server's models, loaded and ready for the protocols. It has no sockets. Borrows its arguments.
class Host {
 public:
  using LimitsFor = std::function<Limits(uint32_t context_tokens, uint32_t concurrency)>;

  // Opens, plans and loads every model, and sets the ledger's limit. The last two are as for a Service.
  Host(const Settings& settings, const LimitsFor& limits_for, Ledger& ledger, Reporter& reporter,
       std::function<void(const Job&)> on_end, std::function<void()> on_progress);

  [[nodiscard]] const Context& context() const { return *context_; }
  // Works until stop(), which any thread may call.
  void run() { service_->run(); }
  void stop() { service_->stop(); }

 private:
  Model model_;
  std::optional<Service> service_;
  std::optional<ResponseStore> responses_;
  std::optional<Context> context_;
};

}  // namespace snug::server
