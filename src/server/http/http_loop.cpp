#include "server/http/http_loop.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>

#include "base/error.h"

namespace snug::server {
namespace {

constexpr int kTickMilliseconds = 1000;
// A client gets this long to begin before a newcomer may take its place.
constexpr double kGraceSeconds = 0.05;
constexpr int kFullTickMilliseconds = 10;

// As many as are wanted, if the system can be made to allow so many descriptors.
size_t allowed_connections(size_t wanted) {
  constexpr size_t kOtherDescriptors = 512;  // A checkpoint's shards, and drivers.
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::clamp<rlim_t>(wanted + kOtherDescriptors, limit.rlim_cur, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
  return std::min<size_t>(wanted, limit.rlim_cur - std::min<size_t>(limit.rlim_cur / 2, kOtherDescriptors));
}

}  // namespace

HttpLoop::HttpLoop(const Listener& listener, Handler& handler, Ledger& ledger, size_t most_connections)
    : listener_(listener),
      handler_(handler),
      ledger_(ledger),
      most_connections_(allowed_connections(most_connections)),
      bell_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!bell_) fail("the system refused a descriptor: {}. Check 'ulimit -n'.", describe_errno(errno));
}

void HttpLoop::allow_connections(size_t count) { most_connections_ = allowed_connections(count); }

void HttpLoop::wake() const { eventfd_write(bell_.number(), 1); }

void HttpLoop::abandon() {
  is_abandoned_ = true;
  wake();
}

void HttpLoop::run(const std::function<bool()>& is_draining) {
  std::vector<pollfd> watched;
  while (!is_abandoned_ && (!is_draining() || std::ranges::any_of(connections_, &Connection::is_answering))) {
    watched.clear();
    for (const auto& connection : connections_)
      watched.push_back({connection->socket(), connection->wanted_events()});
    watched.push_back({bell_.number(), POLLIN});
    if (!is_full_) watched.push_back({listener_.socket(), POLLIN});
    poll(watched.data(), watched.size(), is_full_ ? kFullTickMilliseconds : kTickMilliseconds);
    eventfd_t rings = 0;
    eventfd_read(bell_.number(), &rings);

    for (size_t index = 0; index < connections_.size(); ++index) {
      if (!connections_[index]->advance(watched[index].revents)) connections_[index].reset();
    }
    std::erase(connections_, nullptr);
    if (is_full_ || watched.back().revents != 0) accept_clients();
  }
  connections_.clear();
}

void HttpLoop::accept_clients() {
  is_full_ = false;
  // A few at a time, so that those just taken are served before they could lose their place.
  for (int count = 0; count < 32; ++count) {
    pollfd caller{listener_.socket(), POLLIN};
    if (poll(&caller, 1, 0) <= 0) return;
    Descriptor client = make_room() ? listener_.accept() : Descriptor();
    is_full_ = !client;
    if (is_full_) return;
    connections_.push_back(std::make_unique<Connection>(std::move(client), handler_, ledger_));
  }
}

// Whoever has kept us waiting longest goes, so that idle or slow clients cannot shut out a health check.
bool HttpLoop::make_room() {
  if (connections_.size() < most_connections_) return true;
  const auto waited = [](const auto& connection) { return connection->stalled_seconds().value_or(0); };
  const auto slowest = std::ranges::max_element(connections_, {}, waited);
  if (waited(*slowest) < kGraceSeconds) return false;
  connections_.erase(slowest);
  return true;
}

}  // namespace snug::server
