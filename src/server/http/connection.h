#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/file.h"
#include "base/stopwatch.h"
#include "server/http/request_parser.h"

namespace snug::server {

// What a connection needs of the application. Called on the connections' thread, so all must be quick.
class Handler {
 public:
  virtual ~Handler() = default;
  // The headers are in. Returns how long the body may be, or throws Rejection.
  virtual uint64_t admit(Exchange& exchange) = 0;
  // The body is in too. Fills in the response or its reply, now or, with is_being_prepared set, later.
  virtual void handle(const std::shared_ptr<Exchange>& exchange) = 0;
  virtual void count_rejection(const Rejection& rejection) = 0;
};

// One client's socket, which never blocks. It holds a piece of input and a piece of output at most.
class Connection {
 public:
  Connection(Descriptor socket, Handler& handler, Ledger& ledger);

  [[nodiscard]] int socket() const { return socket_.number(); }
  [[nodiscard]] short wanted_events() const;
  // Does what it can without waiting, up to a fair share. False when it is to be closed.
  [[nodiscard]] bool advance(short events);

  // Whether a request has been taken, and its response is not all sent.
  [[nodiscard]] bool is_answering() const { return phase_ == Phase::answering; }
  // For how long it has been the client's turn. Empty if it is ours.
  [[nodiscard]] std::optional<double> stalled_seconds() const;

 private:
  enum class Phase { reading, answering, lingering };

  void start_exchange();
  void probe();
  // False at the end of the input.
  [[nodiscard]] bool receive();
  void parse();
  void check_body();
  void reject(const Rejection& rejection);
  void produce();
  void frame(bool is_last);
  [[nodiscard]] bool send();

  Descriptor socket_;
  Handler& handler_;
  Ledger& ledger_;
  Phase phase_ = Phase::reading;
  Stopwatch since_progress_;
  std::string input_;
  std::string unsent_;

  std::shared_ptr<Exchange> exchange_;
  std::optional<RequestParser> parser_;
  std::optional<uint64_t> most_body_bytes_;  // Once it is admitted.
  bool will_close_ = false;
  bool has_probed_ = false;
  bool has_sent_head_ = false;
  bool is_all_framed_ = false;
  bool has_more_ready_ = false;
};

}  // namespace snug::server
