#include "api/service.h"

#include <algorithm>
#include <chrono>

#include "api/pooling/pooling_service.h"
#include "api/requests/job_order.h"
#include "api/requests/mask_threads.h"
#include "api/requests/thought_budget.h"
#include "engine/scheduling/scheduler.h"

namespace snug {
namespace {

// On the processor, a pass takes longer with every row. On a GPU, or behind a disk, more rows are nearly
// free.
uint32_t rows_beside_streams(const ModelPlan& plan) {
  if (plan.gpu.is_used() && plan.bytes_per_pass == 0) return 512;
  return plan.streamed_bytes_per_pass > plan.bytes_per_pass / 4 ? 128 : 32;
}

uint32_t mask_threads(Model& model) {
  const bool overlaps = model.engine().runner().most_passes() > 1 && !model.has_backlog();
  return overlaps ? std::min(most_mask_threads(model.concurrency()), model.plan().threads) : 1;
}

}  // namespace

Service::Service(Model& model, const ChatFormat& format, uint32_t most_waiting, Reporter& reporter,
                 std::function<void(const Job&)> on_end, std::function<void()> on_progress)
    : model_(model),
      format_(format),
      most_open_(size_t{most_waiting} + model.concurrency()),
      on_progress_(std::move(on_progress)),
      scheduler_(std::make_unique<Scheduler>(
          model.engine().runner(),
          Scheduler::Settings{.concurrency = model.description().pooling ? 1 : model.concurrency(),
                              .rows_beside_streams = model.has_backlog()
                                                         ? UINT32_MAX
                                                         : rows_beside_streams(model.plan().models[0]),
                              .on_end = std::move(on_end),
                              .is_for_throughput = model.has_backlog(),
                              .mask_threads = mask_threads(model)},
          model.engine().speculator())),
      disk_(model.engine().runner().weights().files_in_use(), reporter),
      counts_(scheduler_->counts()),
      pooling_(std::make_shared<PoolingService>(model, most_open_, reporter, on_progress_)) {
  model.encoder().tokenizer();  // Refuses if there is none.
}

Service::~Service() = default;

JobOrder Service::make_order(const Request& request, std::vector<TokenId> prompt) {
  JobOrder order = snug::make_order(model_, request, std::move(prompt));
  const uint32_t vocabulary_size = model_.description().vocabulary_size;
  std::unique_ptr<Constraint> constraint;
  const Tokenizer& tokenizer = this->tokenizer(request.adapter);
  const ChatFormat& format = this->format(request.adapter);
  if (request.grammar) {
    const auto enforcer =
        enforcers_.try_emplace(&tokenizer, tokenizer, format.markers, vocabulary_size).first;
    constraint = enforcer->second.begin(request.grammar, order.end_tokens);
  }
  const Thought thought =
      request.most_thought_tokens ? format.thought_after(order.prompt, tokenizer) : Thought::impossible;
  if (thought != Thought::impossible)
    constraint = limit_thought(*request.most_thought_tokens, thought, format, tokenizer, vocabulary_size,
                               std::move(constraint));
  order.constraint = std::move(constraint);
  return order;
}

size_t Service::free_places() {
  const auto is_over = [](const std::weak_ptr<Job>& reference) {
    const std::shared_ptr<Job> job = reference.lock();
    return job == nullptr || job->is_cancelled() || job->has_ended();
  };
  const std::lock_guard lock(mutex_);
  for (std::vector<std::weak_ptr<Job>>& jobs : open_) {
    while (!jobs.empty() && is_over(jobs.back())) jobs.pop_back();
  }
  std::erase_if(open_, [](const auto& jobs) { return jobs.empty(); });
  return most_open_ - open_.size();
}

bool Service::submit(const Jobs& jobs) {
  if (free_places() == 0) return false;
  {
    const std::lock_guard lock(mutex_);
    open_.emplace_back(jobs.begin(), jobs.end());
    arrivals_.push_back(jobs);
  }
  has_news_.notify_one();
  return true;
}

SchedulerCounts Service::counts() const {
  const std::lock_guard lock(mutex_);
  SchedulerCounts counts = counts_;
  for (const Jobs& jobs : arrivals_) counts.waiting += jobs.size();
  return counts;
}

bool Service::can_read_weights() const {
  return disk_.is_readable() && std::ranges::all_of(pooling_->workers(), &PoolingWorker::can_read_weights);
}

bool Service::has_failed_gpu() const { return model_.gpus().has_failed(); }

void Service::run() {
  const PoolingService::Running workers(*pooling_);
  Turns::Taker turn(pooling_->turns_for(model_));
  std::unique_lock lock(mutex_);
  // A pooling model's runner is its worker's alone.
  if (model_.description().pooling) {
    const std::chrono::duration<double> interval(DiskWatch::kSecondsBetweenChecks);
    while (!has_news_.wait_for(lock, interval, [&] { return is_stopping_; })) on_progress_();
    return;
  }
  while (true) {
    has_news_.wait_for(lock, std::chrono::duration<double>(DiskWatch::kSecondsBetweenChecks),
                       [&] { return is_stopping_ || !arrivals_.empty() || !scheduler_->is_idle(); });
    if (is_stopping_) return;
    for (const Jobs& jobs : arrivals_) scheduler_->add(jobs);
    arrivals_.clear();
    counts_ = scheduler_->counts();
    lock.unlock();
    if (!scheduler_->is_idle()) turn.work();
    scheduler_->step();
    if (scheduler_->is_idle()) turn.rest();
    disk_.check_if_due();
    lock.lock();
    counts_ = scheduler_->counts();
    on_progress_();
  }
}

void Service::stop() {
  const std::lock_guard lock(mutex_);
  is_stopping_ = true;
  has_news_.notify_one();
}

}  // namespace snug
