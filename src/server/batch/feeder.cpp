#include "server/batch/feeder.h"

#include "api/planning/tower_sizing.h"
#include "base/error.h"
#include "base/string_util.h"
#include "server/protocols/full_context.h"
#include "server/routes.h"

namespace snug::server::batch {
namespace {

using Kind = Rejection::Kind;

LineError error_for(const Rejection& rejection) {
  if (rejection.code == kNeedsMemory) return {std::string(kNeedsMemory), rejection.message};
  const char* const code = rejection.kind == Kind::failed      ? "server_error"
                           : rejection.kind == Kind::not_found ? "not_found"
                                                               : "invalid_request";
  return {code, rejection.message, rejection.parameter,
          rejection.kind == Kind::too_large || rejection.kind == Kind::overloaded};
}

bool has_short_limits(const Context& context) {
  const Model& model = context.service.model();
  return has_short_context(context) ||
         (model.description().vision && model.image_room_bytes() < kMostImageRoomBytes);
}

}  // namespace

void Ticker::tick() {
  const std::lock_guard lock(mutex_);
  ++ticks_;
  has_ticked_.notify_one();
}

void Ticker::end() {
  const std::lock_guard lock(mutex_);
  has_ended_ = true;
  has_ticked_.notify_one();
}

uint64_t Ticker::ticks() const {
  const std::lock_guard lock(mutex_);
  return ticks_;
}

void Ticker::wait_for_tick_after(uint64_t ticks) const {
  std::unique_lock lock(mutex_);
  has_ticked_.wait(lock, [&] { return ticks_ > ticks || has_ended_; });
  if (has_ended_) fail("the engine has stopped.");
}

void Feeder::run() {
  fill();
  while (!open_.empty() || put_off_) {
    const uint64_t ticks = ticker_.ticks();
    const size_t ended = open_.remove_if([&](Open& open) { return advance(open); });
    // An ended job gives its memory back a moment after it shows its end.
    if (ended > 0 || open_.empty()) fill();
    if (ended == 0) ticker_.wait_for_tick_after(ticks);
  }
}

void Feeder::fill() {
  while (open_.size() < most_open_) {
    if (!put_off_) put_off_ = work_.next(context_.limits.body_bytes);
    if (!put_off_ || !start(*put_off_)) return;
    put_off_.reset();
  }
}

bool Feeder::start(Task& task) {
  Open& open = open_.emplace_back(Task{task.id, task.line, task.custom_id, task.error}, context_.ledger);
  Exchange& exchange = open.exchange;
  if (task.error) {
    write_or_leave(open);
    open_.pop_back();
    return true;
  }
  try {
    const Json request = parse_request(task.text, context_.limits.json_values);
    exchange.request.path = request["url"].string();
    if (find_route(exchange.request.path) == nullptr) {
      throw LineError{"invalid_url",
                      fmt::format("there is no route '{}'. Give a `url` such as /v1/chat/completions.",
                                  printable(exchange.request.path)),
                      "url"};
    }
    const bool is_alone = open_.size() == 1 && context_.ledger.held_bytes() == 0;
    const std::optional<Rejection> rejection = prepare(context_, exchange, request["body"]);
    if (!rejection) return true;
    if (rejection->kind == Kind::overloaded && !is_alone) {
      open_.pop_back();
      return false;
    }
    open.task.error = error_for(*rejection);
  } catch (const LineError& error) {
    open.task.error = error;
  }
  write_or_leave(open);
  open_.pop_back();
  return true;
}

bool Feeder::resume(Exchange& exchange) {
  while (!exchange.reply.is_done() && exchange.output.size() < kPieceBytes && !exchange.is_event_stream) {
    if (exchange.reply.resume() == Reply::Pause::for_engine) return exchange.is_event_stream;
  }
  return true;
}

bool Feeder::advance(Open& open) {
  Exchange& exchange = open.exchange;
  try {
    if (!resume(exchange)) return false;
    if (exchange.is_event_stream) {
      exchange.reply = Reply();
      exchange.status = 0;
      exchange.output.clear();
      open.task.error = {"invalid_url", "this route streams, which a batch cannot. Give another `url`.",
                         "url"};
    }
    write(open);
  } catch (const Rejection& rejection) {
    output_.drop_unfinished();
    if (rejection.is_engines_fault || context_.service.has_failed_gpu())
      fail("{} The results so far are kept, and the same command goes on from there.", rejection.message);
    exchange.reject(rejection);
    open.task.error = error_for(rejection);
    write_or_leave(open);
  }
  return true;
}

void Feeder::write_or_leave(Open& open) {
  const LineError& error = *open.task.error;
  if (error.code != kNeedsMemory && !(error.is_of_limits && has_short_limits(context_))) return write(open);
  if (left_++ == 0) first_left_ = fmt::format("line {}: {}", open.task.line, error.message);
}

// A long response goes out in pieces, so no other may come between.
void Feeder::write(Open& open) {
  Exchange& exchange = open.exchange;
  const Task& task = open.task;
  output_.begin(task.id, task.custom_id, exchange.status);
  output_.add(exchange.output);
  while (!exchange.reply.is_done()) {
    exchange.output.clear();
    const uint64_t ticks = ticker_.ticks();
    if (!resume(exchange)) ticker_.wait_for_tick_after(ticks);
    output_.add(exchange.output);
  }
  output_.end(task.line, task.error);
  ++(task.error ? failed_ : completed_);
  if (task.error && first_error_.empty())
    first_error_ = fmt::format("line {}: {}", task.line, task.error->message);
}

}  // namespace snug::server::batch
