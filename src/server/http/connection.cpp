#include "server/http/connection.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "server/http/failure.h"
#include "server/limits.h"

namespace snug::server {
namespace {

constexpr double kKeepAliveSeconds = 15;  // Proxies drop a stream that is silent for long.
constexpr double kLingerSeconds = 5;
constexpr std::string_view kHeadStart = "HTTP/1.1 ";

const char* reason_for(int status) {
  constexpr std::pair<int, const char*> kReasons[] = {{200, "OK"},
                                                      {400, "Bad Request"},
                                                      {401, "Unauthorized"},
                                                      {403, "Forbidden"},
                                                      {404, "Not Found"},
                                                      {405, "Method Not Allowed"},
                                                      {413, "Content Too Large"},
                                                      {422, "Unprocessable Content"},
                                                      {424, "Failed Dependency"},
                                                      {429, "Too Many Requests"},
                                                      {503, "Service Unavailable"},
                                                      {529, "Overloaded"}};
  for (const auto& [known, reason] : kReasons) {
    if (known == status) return reason;
  }
  return "Internal Server Error";
}

bool would_block() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Connection::Connection(Descriptor socket, Handler& handler, Ledger& ledger)
    : socket_(std::move(socket)), handler_(handler), ledger_(ledger) {
  start_exchange();
}

void Connection::start_exchange() {
  exchange_ = std::make_shared<Exchange>(ledger_);
  parser_.emplace(exchange_->request);
  most_body_bytes_.reset();
  has_probed_ = has_sent_head_ = is_all_framed_ = has_more_ready_ = false;
  phase_ = Phase::reading;
}

short Connection::wanted_events() const {
  const bool has_output = !unsent_.empty() || has_more_ready_;
  const int input = phase_ != Phase::answering ? POLLIN : has_probed_ ? 0 : POLLRDHUP;
  return static_cast<short>(input | (has_output ? POLLOUT : 0));
}

std::optional<double> Connection::stalled_seconds() const {
  if (phase_ == Phase::answering && unsent_.empty()) return std::nullopt;
  return since_progress_.seconds();
}

bool Connection::advance(short events) {
  if ((events & (POLLERR | POLLNVAL)) != 0) return false;
  if (phase_ == Phase::answering) {
    if ((events & POLLHUP) != 0) return false;
    if ((events & POLLRDHUP) != 0) probe();
  } else {
    // Requests that were sent ahead are answered before any more are read.
    const bool takes_input = phase_ == Phase::lingering || input_.size() < kMostHeaderBytes;
    const bool has_ended = takes_input && (events & (POLLIN | POLLHUP)) != 0 && !receive();
    if (phase_ == Phase::reading) parse();
    if (has_ended && phase_ != Phase::answering) return false;
  }
  if (phase_ == Phase::answering) {
    // The engine's news may come while the client is still taking the last piece.
    has_more_ready_ = !is_all_framed_ && !unsent_.empty();
    if (unsent_.empty()) produce();
  }
  if (!send()) return false;

  if (phase_ == Phase::answering && is_all_framed_ && unsent_.empty()) {
    start_exchange();
    has_more_ready_ = !will_close_ && !input_.empty();
    // Closing with input unread would reset the connection, and the client might never see the response.
    if (will_close_) {
      shutdown(socket(), SHUT_WR);
      phase_ = Phase::lingering;
    }
  }
  const bool is_idle = phase_ == Phase::reading && !most_body_bytes_;
  return stalled_seconds().value_or(0) < (phase_ == Phase::lingering ? kLingerSeconds
                                          : is_idle                  ? kMostIdleSeconds
                                                                     : kMostStalledSeconds);
}

// A client that has stopped sending may have left, or may be waiting. If it has left, any bytes that we send
// bring a reset, and so its work is cancelled. These are harmless to one that waits.
void Connection::probe() {
  has_probed_ = true;
  if (!has_sent_head_) {
    unsent_ += kHeadStart;
    since_progress_ = Stopwatch();
  } else if (exchange_->is_event_stream && !is_all_framed_ && exchange_->request.takes_chunks) {
    exchange_->output += ":\n\n";
  }
}

bool Connection::receive() {
  std::array<char, kPieceBytes> piece;
  const ssize_t count = recv(socket(), piece.data(), piece.size(), 0);
  if (count <= 0) return count < 0 && would_block();
  if (phase_ == Phase::reading) input_.append(piece.data(), static_cast<size_t>(count));
  // Headers and bodies get no more time for coming slowly.
  if (phase_ == Phase::lingering) since_progress_ = Stopwatch();
  return true;
}

void Connection::parse() {
  has_more_ready_ = false;
  try {
    for (size_t taken = 1; taken > 0 && !input_.empty() && !parser_->is_done();) {
      taken = parser_->put(input_);
      input_.erase(0, taken);
      if (parser_->has_headers()) check_body();
    }
    if (!parser_->is_done()) return;
    will_close_ = !parser_->keeps_alive() || !exchange_->request.takes_chunks;
    phase_ = Phase::answering;
    since_progress_ = Stopwatch();
    handler_.handle(exchange_);
  } catch (const Rejection& rejection) {
    will_close_ = !parser_->is_done() || !parser_->keeps_alive() || !exchange_->request.takes_chunks;
    phase_ = Phase::answering;
    reject(rejection);
  }
}

void Connection::check_body() {
  std::string& body = exchange_->request.body;
  const bool is_new = !most_body_bytes_;
  if (is_new) {
    most_body_bytes_ = handler_.admit(*exchange_);
    since_progress_ = Stopwatch();
  }
  if (parser_->body_length().value_or(body.size()) > *most_body_bytes_)
    throw Rejection{Rejection::Kind::too_large,
                    fmt::format("the body is longer than the limit of {} bytes. If it holds images, send "
                                "smaller ones or give the server more memory.",
                                *most_body_bytes_)};
  // Pages that have not been written cost nothing, so a client is charged only for what it has sent.
  if (is_new) body.reserve(parser_->body_length().value_or(*most_body_bytes_ + 2 * kPieceBytes));
  if (!exchange_->body_lease.resize(body.size())) throw out_of_room();
  if (is_new && exchange_->request.expects_continue && !parser_->is_done())
    unsent_ += "HTTP/1.1 100 Continue\r\n\r\n";
}

void Connection::reject(const Rejection& rejection) {
  handler_.count_rejection(rejection);
  exchange_->reject(rejection);
  std::string().swap(exchange_->request.body);
  static_cast<void>(exchange_->body_lease.resize(0));
}

void Connection::produce() {
  Exchange& exchange = *exchange_;
  if (is_all_framed_ || exchange.is_being_prepared) return;
  has_more_ready_ = true;
  try {
    while (has_more_ready_ && !exchange.reply.is_done() && exchange.output.size() < kPieceBytes)
      has_more_ready_ = exchange.reply.resume() == Reply::Pause::for_client;
  } catch (const Rejection& rejection) {
    reject(rejection);
  } catch (const std::exception& error) {
    reject(unexpected_failure(error));
  }
  const bool is_last = exchange.reply.is_done();
  has_more_ready_ = has_more_ready_ && !is_last;
  if (exchange.is_event_stream && exchange.output.empty() && since_progress_.seconds() > kKeepAliveSeconds)
    exchange.output = ":\n\n";
  if (exchange.status != 0) frame(is_last);
}

// A response that is whole by the time that its head goes has a length. Any other comes in chunks.
void Connection::frame(bool is_last) {
  Exchange& exchange = *exchange_;
  const bool is_whole = is_last && !has_sent_head_;
  const bool is_chunked = !is_whole && exchange.request.takes_chunks;
  if (!std::exchange(has_sent_head_, true)) {
    unsent_ += fmt::format("{}{} {}\r\n{}", has_probed_ ? "" : kHeadStart, exchange.status,
                           reason_for(exchange.status), exchange.headers);
    if (is_whole) unsent_ += fmt::format("Content-Length: {}\r\n", exchange.output.size());
    if (is_chunked) unsent_ += "Transfer-Encoding: chunked\r\n";
    unsent_ += will_close_ ? "Connection: close\r\n\r\n" : "\r\n";
  }
  if (!exchange.output.empty() && exchange.request.method != "HEAD")
    unsent_ +=
        is_chunked ? fmt::format("{:x}\r\n{}\r\n", exchange.output.size(), exchange.output) : exchange.output;
  if (is_last && is_chunked) unsent_ += "0\r\n\r\n";
  std::string().swap(exchange.output);
  is_all_framed_ = is_last;
  if (!unsent_.empty()) since_progress_ = Stopwatch();
}

bool Connection::send() {
  if (unsent_.empty()) return true;
  const ssize_t count = ::send(socket(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (count < 0) return would_block();
  unsent_.erase(0, static_cast<size_t>(count));
  if (unsent_.empty()) unsent_.shrink_to_fit();
  since_progress_ = Stopwatch();
  return true;
}

}  // namespace snug::server
