#include "base/thread_pool.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

#include "base/arithmetic.h"

namespace snug {
namespace {

// About a tenth of a millisecond: longer than the gap between two operations, shorter than a disk read.
constexpr int kSpinsBeforeSleep = 3000;
// While others finish a job, the next is about to come, so a worker waits up to this many times as long.
constexpr int kMostRoundsOfSpins = 16;
// Each worker that wakes up wakes this many more. One thread would take too long to wake dozens.
constexpr int kWakesEach = 2;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

}  // namespace

ThreadPool::ThreadPool(size_t thread_count) : stretches_(thread_count) {
  try {
    for (size_t thread = 1; thread < thread_count; ++thread) {
      workers_.push_back(std::make_unique<Thread>([this, thread] { work(thread); }));
    }
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++job_count_;
  wake_workers(INT_MAX);
  workers_.clear();
}

void ThreadPool::wake_workers(int count) {
  if (sleepers_ > 0) syscall(SYS_futex, &job_count_, FUTEX_WAKE_PRIVATE, count);
}

void ThreadPool::run(size_t item_count, const void* context, Call call) {
  if (item_count <= 1 || workers_.empty()) {
    for (size_t item = 0; item < item_count; ++item) call(context, item, 0);
    return;
  }
  context_ = context;
  call_ = call;
  unfinished_ = item_count;
  for (size_t thread = 0; thread < stretches_.size(); ++thread) {
    const auto first_of = [&](size_t index) { return ceil_div(item_count * index, stretches_.size()); };
    stretches_[thread].bounds.store(first_of(thread) | first_of(thread + 1) << 32, std::memory_order_release);
  }
  ++job_count_;
  wake_workers(kWakesEach);
  do_items(0);
  for (size_t spins = 0; unfinished_ > 0; ++spins) {
    if (spins < kSpinsBeforeSleep) {
      relax();
    } else {
      sched_yield();
    }
  }
}

// Taking an item writes only to its stretch, so threads share no cache line until one runs out of its own.
// A worker that is late for one job may find the next one's items here, which is harmless.
void ThreadPool::do_items(size_t thread) {
  constexpr uint64_t kOneAtEnd = uint64_t{1} << 32;
  for (size_t distance = 0; distance < stretches_.size(); ++distance) {
    const bool is_own = distance == 0;
    std::atomic<uint64_t>& stretch = stretches_[(thread + distance) % stretches_.size()].bounds;
    size_t done = 0;
    for (uint64_t bounds = stretch; bounds % kOneAtEnd < bounds / kOneAtEnd;) {
      if (!stretch.compare_exchange_weak(bounds, is_own ? bounds + 1 : bounds - kOneAtEnd)) continue;
      call_(context_, is_own ? bounds % kOneAtEnd : bounds / kOneAtEnd - 1, thread);
      ++done;
      bounds = stretch;
    }
    if (done > 0) unfinished_ -= done;
  }
}

void ThreadPool::wait_for_job(uint32_t last_job) {
  for (int round = 1;; ++round) {
    for (int spins = 0; spins < kSpinsBeforeSleep; ++spins) {
      if (job_count_ != last_job) return;
      relax();
    }
    if (unfinished_ == 0 || round == kMostRoundsOfSpins) break;
    sched_yield();
  }
  // Counted as asleep before the kernel's last look, so that either we see the job or its sender sees us.
  ++sleepers_;
  syscall(SYS_futex, &job_count_, FUTEX_WAIT_PRIVATE, last_job, nullptr);
  --sleepers_;
  if (job_count_ != last_job) wake_workers(kWakesEach);
}

void ThreadPool::work(size_t thread) {
  for (uint32_t job = job_count_; !stopping_; job = job_count_) {
    do_items(thread);
    wait_for_job(job);
  }
}

}  // namespace snug
