#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

#include "base/stopwatch.h"

namespace snug {

// Shares the processor's time evenly among the models that have work. Each has its own thread and pool, and
// only one runs at a time, since pools that spin for the same cores are both slow.
class Turns {
 public:
  // For one thread. With null, it needs no turn and never waits.
  class Taker {
   public:
    explicit Taker(Turns* turns) : turns_(turns) {}
    ~Taker() { rest(); }
    Taker(const Taker&) = delete;
    Taker& operator=(const Taker&) = delete;

    // Call it before each piece of work. Waits until it is this one's turn, which it then keeps.
    void work();
    void rest();

   private:
    friend class Turns;
    void count_time();

    Turns* turns_;
    double used_seconds_ = 0;
    Stopwatch since_counted_;
  };

 private:
  void pass_to_least_served();

  std::mutex mutex_;
  std::condition_variable has_changed_;
  std::vector<Taker*> busy_;
  Taker* holder_ = nullptr;
};

}  // namespace snug
