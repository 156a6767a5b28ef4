#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "api/disk_watch.h"
#include "api/model.h"
#include "api/requests/grammar_enforcer.h"
#include "chat/chat_format.h"
#include "engine/scheduling/counts.h"
#include "engine/scheduling/job.h"

namespace snug {

class PoolingService;
class Scheduler;

// A model that serves many requests at once. One thread calls run(), one encodes prompts and submits, and any
// may do the rest. Borrows the model, which has been loaded for serving, and its chat format.
class Service {
 public:
  // Both are called on the engine's thread: for each job as it ends, and after each pass.
  Service(Model& model, const ChatFormat& format, uint32_t most_waiting, Reporter& reporter,
          std::function<void(const Job&)> on_end, std::function<void()> on_progress);
  ~Service();

  [[nodiscard]] Model& model() const { return model_; }
  // The embedders and rerankers: the model itself if it is one, and its side models.
  [[nodiscard]] PoolingService& pooling() const { return *pooling_; }
  [[nodiscard]] const Tokenizer& tokenizer(AdapterId adapter = 0) const {
    return model_.encoder(adapter).tokenizer();
  }
  [[nodiscard]] const ChatFormat& format(AdapterId adapter = 0) const {
    PromptEncoder& encoder = model_.encoder(adapter);
    return &encoder == &model_.encoder() ? format_ : encoder.format_for(Messages());
  }

  // As in job_order.h, and with its grammar and its limit on reasoning.
  [[nodiscard]] JobOrder make_order(const Request& request, std::vector<TokenId> prompt);
  // All one request's jobs, or, if the queue is full, none.
  [[nodiscard]] bool submit(const Jobs& jobs);
  // For further requests.
  [[nodiscard]] size_t free_places();
  // As of the last pass.
  [[nodiscard]] SchedulerCounts counts() const;
  [[nodiscard]] bool can_read_weights() const;
  [[nodiscard]] bool has_failed_gpu() const;

  // Works until stop().
  void run();
  void stop();

 private:
  Model& model_;
  const ChatFormat& format_;
  std::map<const Tokenizer*, GrammarEnforcer> enforcers_;  // Each from the first request that needs it.
  size_t most_open_;
  std::function<void()> on_progress_;
  std::unique_ptr<Scheduler> scheduler_;
  DiskWatch disk_;

  mutable std::mutex mutex_;
  std::condition_variable has_news_;
  std::vector<Jobs> arrivals_;
  std::vector<std::vector<std::weak_ptr<Job>>> open_;  // The jobs of each request that may be unfinished.
  SchedulerCounts counts_;
  bool is_stopping_ = false;
  std::shared_ptr<PoolingService> pooling_;
};

}  // namespace snug
