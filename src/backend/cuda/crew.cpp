#include "backend/cuda/crew.h"

#include <utility>

namespace snug::cuda {

Crew::Crew(size_t members) {
  threads_.reserve(members);
  try {
    for (size_t member = 1; member < members; ++member)
      threads_.push_back(std::make_unique<Thread>([this, member] { serve(member); }));
  } catch (...) {
    stop();
    throw;
  }
}

Crew::~Crew() { stop(); }

void Crew::stop() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  has_work_.notify_all();
  threads_.clear();
}

void Crew::run(const void* context, Call call) {
  std::unique_lock lock(mutex_);
  context_ = context;
  call_ = call;
  unfinished_ = threads_.size() + 1;
  ++job_count_;
  has_work_.notify_all();
  do_part(0, lock);
  is_done_.wait(lock, [&] { return unfinished_ == 0; });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Crew::do_part(size_t member, std::unique_lock<std::mutex>& lock) {
  std::exception_ptr failure;
  lock.unlock();
  try {
    call_(context_, member);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  if (!failure_) failure_ = std::move(failure);
  if (--unfinished_ == 0) is_done_.notify_one();
}

void Crew::serve(size_t member) {
  std::unique_lock lock(mutex_);
  for (uint64_t done = 0;; ++done) {
    has_work_.wait(lock, [&] { return is_stopping_ || job_count_ > done; });
    if (is_stopping_) return;
    do_part(member, lock);
  }
}

}  // namespace snug::cuda
