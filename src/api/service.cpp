#include "api/service.h"

#include <algorithm>
#include <chrono>

#include "api/requests/job_order.h"

namespace snug {
namespace {

// On the processor, a pass takes longer with every row. On a GPU, or behind a disk, more rows are nearly
// free.
uint32_t rows_beside_streams(const ModelPlan& plan) {
  if (plan.gpu.is_used() && plan.bytes_per_pass == 0) return 512;
  return plan.streamed_bytes_per_pass > plan.bytes_per_pass / 4 ? 128 : 32;
}

}  // namespace

Service::Service(Model& model, const ChatFormat& format, uint32_t most_waiting, Reporter& reporter,
                 std::function<void(const Job&)> on_end, std::function<void()> on_progress)
    : model_(model),
      tokenizer_(model.encoder().tokenizer()),
      format_(format),
      most_open_(size_t{most_waiting} + model.concurrency()),
      on_progress_(std::move(on_progress)),
      scheduler_(model.engine().runner(),
                 {.concurrency = model.concurrency(),
                  .rows_beside_streams = rows_beside_streams(model.plan().models[0]),
                  .on_end = std::move(on_end)},
                 model.engine().speculator()),
      disk_(model.engine().runner().weights().files_in_use(), reporter),
      counts_(scheduler_.counts()) {}

JobOrder Service::make_order(const Request& request, std::vector<TokenId> prompt) {
  JobOrder order = snug::make_order(model_, request, std::move(prompt));
  if (request.grammar) {
    if (!enforcer_) enforcer_.emplace(tokenizer_, format_.markers, model_.description().vocabulary_size);
    order.constraint = enforcer_->begin(request.grammar, order.end_tokens);
  }
  return order;
}

size_t Service::free_places() {
  const std::lock_guard lock(mutex_);
  std::erase_if(open_, [](const std::weak_ptr<Job>& last) {
    const std::shared_ptr<Job> job = last.lock();
    return job == nullptr || job->is_cancelled() || job->progress().ending != Ending::none;
  });
  return most_open_ - open_.size();
}

bool Service::submit(const std::vector<std::shared_ptr<Job>>& jobs) {
  if (free_places() == 0) return false;
  {
    const std::lock_guard lock(mutex_);
    open_.push_back(jobs.back());
    arrivals_.insert(arrivals_.end(), jobs.begin(), jobs.end());
  }
  has_news_.notify_one();
  return true;
}

Scheduler::Counts Service::counts() const {
  const std::lock_guard lock(mutex_);
  Scheduler::Counts counts = counts_;
  counts.waiting += arrivals_.size();
  return counts;
}

void Service::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    has_news_.wait_for(lock, std::chrono::duration<double>(DiskWatch::kSecondsBetweenChecks),
                       [&] { return is_stopping_ || !arrivals_.empty() || !scheduler_.is_idle(); });
    if (is_stopping_) return;
    for (std::shared_ptr<Job>& job : arrivals_) scheduler_.add(std::move(job));
    arrivals_.clear();
    counts_ = scheduler_.counts();
    lock.unlock();
    scheduler_.step();
    disk_.check_if_due();
    lock.lock();
    counts_ = scheduler_.counts();
    on_progress_();
  }
}

void Service::stop() {
  const std::lock_guard lock(mutex_);
  is_stopping_ = true;
  has_news_.notify_one();
}

}  // namespace snug
