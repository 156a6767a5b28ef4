#pragma once

#include <deque>
#include <functional>

#include "api/disk_watch.h"
#include "api/model.h"
#include "api/pooling/turns.h"
#include "base/thread.h"
#include "engine/pooling/pooler.h"

namespace snug {

// Runs one embedder or classifier on a thread of its own. Any thread may call it. Borrows its arguments.
class PoolingWorker {
 public:
  // `on_progress` is called after each pass.
  PoolingWorker(Model& model, Turns* turns, size_t most_jobs, Reporter& reporter,
                const std::function<void()>& on_progress);
  ~PoolingWorker();

  [[nodiscard]] Model& model() const { return model_; }
  [[nodiscard]] const Pooling& pooling() const { return *model_.description().pooling; }
  [[nodiscard]] bool can_read_weights() const { return disk_.is_readable(); }

  // False if the queue is full.
  [[nodiscard]] bool submit(std::shared_ptr<PoolingJob> job);
  // After releasing a job's results, or cancelling it.
  void wake();

  void start();
  // Waits for its thread.
  void stop();

 private:
  void run();

  Model& model_;
  Turns* turns_;
  size_t most_jobs_;
  const std::function<void()>& on_progress_;
  Pooler pooler_;
  DiskWatch disk_;

  std::mutex mutex_;
  std::condition_variable has_news_;
  std::vector<std::shared_ptr<PoolingJob>> arrivals_;
  size_t running_jobs_ = 0;
  bool is_awake_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::optional<Thread> thread_;
};

// A Service's embedders and classifiers: its own model if that is one, and then its side models.
class PoolingService {
 public:
  // The workers' threads run while it lives.
  class Running {
   public:
    explicit Running(PoolingService& service);
    ~Running();
    Running(const Running&) = delete;
    Running& operator=(const Running&) = delete;

   private:
    PoolingService& service_;
  };

  PoolingService(Model& model, size_t most_jobs, Reporter& reporter,
                 const std::function<void()>& on_progress);

  [[nodiscard]] std::deque<PoolingWorker>& workers() { return workers_; }
  // Null if the model need not take turns, since it is alone or wholly on GPUs.
  [[nodiscard]] Turns* turns_for(const Model& model);

  // Of the requests that were answered. For any thread.
  void count_success(uint64_t tokens) {
    ++successes_;
    tokens_ += tokens;
  }
  [[nodiscard]] uint64_t successes() const { return successes_; }
  [[nodiscard]] uint64_t tokens() const { return tokens_; }

 private:
  std::atomic<uint64_t> successes_ = 0;
  std::atomic<uint64_t> tokens_ = 0;
  Turns turns_;
  bool has_several_;
  std::deque<PoolingWorker> workers_;
};

}  // namespace snug
