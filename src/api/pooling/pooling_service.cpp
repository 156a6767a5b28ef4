#include "api/pooling/pooling_service.h"

#include <chrono>

#include "api/pooling/side_models.h"
#include "base/error.h"

namespace snug {

PoolingWorker::PoolingWorker(Model& model, Turns* turns, size_t most_jobs, Reporter& reporter,
                             const std::function<void()>& on_progress)
    : model_(model),
      turns_(turns),
      most_jobs_(most_jobs),
      on_progress_(on_progress),
      pooler_(model.engine().runner(), model.engine().device().kernels()),
      disk_(model.engine().runner().weights().files_in_use(), reporter) {}

PoolingWorker::~PoolingWorker() { stop(); }

bool PoolingWorker::submit(std::shared_ptr<PoolingJob> job) {
  {
    const std::lock_guard lock(mutex_);
    if (running_jobs_ + arrivals_.size() >= most_jobs_) return false;
    arrivals_.push_back(std::move(job));
  }
  wake();
  return true;
}

void PoolingWorker::wake() {
  const std::lock_guard lock(mutex_);
  is_awake_ = true;
  has_news_.notify_one();
}

void PoolingWorker::start() {
  thread_.emplace([this] { run(); });
}

void PoolingWorker::stop() {
  is_stopping_ = true;
  wake();
  thread_.reset();
}

void PoolingWorker::run() {
  Turns::Taker turn(turns_);
  // One pass over a long text may take many seconds, so others get their turns in the middle of it.
  std::function<void()>& before_operation = model_.engine().device().before_operation;
  before_operation = [&] {
    if (is_stopping_) fail("the server is stopping.");
    turn.work();
  };
  for (bool has_worked = false; !is_stopping_;) {
    {
      std::unique_lock lock(mutex_);
      running_jobs_ = pooler_.job_count();
      if (!has_worked)
        has_news_.wait_for(lock, std::chrono::duration<double>(DiskWatch::kSecondsBetweenChecks),
                           [&] { return is_awake_; });
      is_awake_ = false;
      for (std::shared_ptr<PoolingJob>& job : arrivals_) pooler_.add(std::move(job));
      arrivals_.clear();
      running_jobs_ = pooler_.job_count();
    }
    has_worked = pooler_.step();
    if (has_worked) {
      on_progress_();
    } else {
      turn.rest();
    }
    disk_.check_if_due();
  }
  before_operation = nullptr;
}

PoolingService::Running::Running(PoolingService& service) : service_(service) {
  std::ranges::for_each(service_.workers_, &PoolingWorker::start);
}

PoolingService::Running::~Running() { std::ranges::for_each(service_.workers_, &PoolingWorker::stop); }

PoolingService::PoolingService(Model& model, size_t most_jobs, Reporter& reporter,
                               const std::function<void()>& on_progress)
    : has_several_(model.side_models() != nullptr) {
  const auto add = [&](Model& own) {
    workers_.emplace_back(own, turns_for(own), most_jobs, reporter, on_progress);
  };
  if (model.description().pooling) add(model);
  if (has_several_) std::ranges::for_each(model.side_models()->all(), add);
}

Turns* PoolingService::turns_for(const Model& model) {
  return has_several_ && model.plan().models[0].bytes_per_pass > 0 ? &turns_ : nullptr;
}

}  // namespace snug
