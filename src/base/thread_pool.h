#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/thread.h"

namespace snug {

// Shares out the items of one job at a time. One thread submits jobs, and works on them too, as thread 0.
// A job waits only for items that were taken, never for an idle worker, so spare threads cost little.
// Each thread takes the items of its own stretch in order, and then the last ones of others'. So a thread can
// prefetch for the item after its present one.
class ThreadPool {
 public:
  explicit ThreadPool(size_t thread_count);
  ~ThreadPool();

  [[nodiscard]] size_t thread_count() const { return workers_.size() + 1; }

  // Calls body(item, thread) for each item, and returns when all are done. Allocates nothing.
  // `body` must not throw.
  template <typename Body>
  void for_each(size_t item_count, const Body& body) {
    run(item_count, &body, [](const void* context, size_t item, size_t thread) {
      (*static_cast<const Body*>(context))(item, thread);
    });
  }

 private:
  using Call = void (*)(const void* context, size_t item, size_t thread);

  // Its first untaken item, and in the high half the end of those.
  struct alignas(64) Stretch {
    std::atomic<uint64_t> bounds = 0;
  };

  void run(size_t item_count, const void* context, Call call);
  void do_items(size_t thread);
  void work(size_t thread);
  void wait_for_job(uint32_t last_job);
  void wake_workers(int count);
  void stop();

  // The job. Read only by a thread that holds one of its items.
  const void* context_ = nullptr;
  Call call_ = nullptr;
  std::vector<Stretch> stretches_;  // By thread.

  alignas(64) std::atomic<size_t> unfinished_ = 0;
  alignas(64) std::atomic<uint32_t> job_count_ = 0;  // Idle workers watch it, or sleep on it.
  std::atomic<uint32_t> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::unique_ptr<Thread>> workers_;
};

}  // namespace snug
