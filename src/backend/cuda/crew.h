#pragma once

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "base/thread.h"

namespace snug::cuda {

// A thread for each member of a team. The driver may hold a launch up until earlier work has ended, and that
// work may be waiting for another GPU's launch, so one thread must not launch for both.
class Crew {
 public:
  // The caller's thread is the first member's.
  explicit Crew(size_t members);
  ~Crew();
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  // Calls work(member) for all at once, and waits for them. Throws what was thrown first. Allocates nothing.
  template <typename Work>
  void run(const Work& work) {
    run(&work, [](const void* context, size_t member) { (*static_cast<const Work*>(context))(member); });
  }

 private:
  using Call = void (*)(const void* context, size_t member);

  void run(const void* context, Call call);
  void do_part(size_t member, std::unique_lock<std::mutex>& lock);
  void serve(size_t member);
  void stop();

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable is_done_;
  const void* context_ = nullptr;
  Call call_ = nullptr;
  uint64_t job_count_ = 0;
  size_t unfinished_ = 0;
  std::exception_ptr failure_;
  bool is_stopping_ = false;
  std::vector<std::unique_ptr<Thread>> threads_;
};

}  // namespace snug::cuda
