#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>

#include "server/batch/work_list.h"
#include "server/protocols/work.h"

namespace snug::server::batch {

// Wakes the feeder: after each pass, and now and then when there are none. For any thread.
class Ticker {
 public:
  void tick();
  [[nodiscard]] uint64_t ticks() const;
  // Throws after end().
  void wait_for_tick_after(uint64_t ticks) const;
  void end();

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable has_ticked_;
  uint64_t ticks_ = 0;
  bool has_ended_ = false;
};

// Keeps the engine's queue full from the work list, by way of the server's own routes, and writes each
// response as it ends. It does the work of a server's preparing thread and its connections'. Borrows its
// arguments.
class Feeder {
 public:
  Feeder(const Context& context, WorkList& work, OutputFile& output, const Ticker& ticker, size_t most_open)
      : context_(context), work_(work), output_(output), ticker_(ticker), most_open_(most_open) {}

  // Submits requests until enough are open.
  void fill();
  // Until every line has been tried. Throws if the machine fails, and leaves the open lines for the next run.
  void run();

  // For any thread.
  [[nodiscard]] uint64_t completed() const { return completed_; }
  [[nodiscard]] uint64_t failed() const { return failed_; }
  // Those that get no result, since more memory could give them another.
  [[nodiscard]] uint64_t left() const { return left_; }
  // With their lines' numbers. Only after run().
  [[nodiscard]] const std::string& first_error() const { return first_error_; }
  [[nodiscard]] const std::string& first_left() const { return first_left_; }

 private:
  struct Open {
    Open(Task given, Ledger& ledger) : task(std::move(given)), exchange(ledger) {}

    Task task;
    Exchange exchange;
  };

  // False if there is no room for it yet.
  bool start(Task& task);
  // True once its line is written.
  bool advance(Open& open);
  // Until it has a piece to write or must wait. False in the second case.
  static bool resume(Exchange& exchange);
  // For one that has an error.
  void write_or_leave(Open& open);
  void write(Open& open);

  const Context& context_;
  WorkList& work_;
  OutputFile& output_;
  const Ticker& ticker_;
  size_t most_open_;
  std::list<Open> open_;
  std::optional<Task> put_off_;
  std::atomic<uint64_t> completed_ = 0;
  std::atomic<uint64_t> failed_ = 0;
  std::atomic<uint64_t> left_ = 0;
  std::string first_error_;
  std::string first_left_;
};

}  // namespace snug::server::batch
