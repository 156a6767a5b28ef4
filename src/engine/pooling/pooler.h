#pragma once

#include <deque>
#include <list>

#include "engine/pooling/head_runner.h"
#include "engine/pooling/pooling_job.h"
#include "engine/runner.h"

namespace snug {

// The scheduler of an embedder or a classifier. Jobs take turns, a text at a time, to fill ragged passes. For
// one thread. Borrows its arguments. Only the constructor and add() allocate.
class Pooler {
 public:
  // What it holds outside the arenas.
  static uint64_t bytes_for(const ModelDescription& model, uint32_t concurrency);

  Pooler(Runner& runner, const cpu::Kernels& kernels);

  // Its inputs must fit the plan's context.
  void add(std::shared_ptr<PoolingJob> job) { jobs_.push_back(std::move(job)); }
  [[nodiscard]] size_t job_count() const { return jobs_.size(); }
  // Runs one pass. If that fails, so do the jobs that were in it. False if there was nothing to do.
  bool step();

 private:
  struct Slot {
    Slot(Runner& runner, size_t pooled_width);

    Sequence sequence;
    std::vector<float> pooled;        // So far.
    std::shared_ptr<PoolingJob> job;  // Null if it is free.
    size_t index = 0;                 // Of the job's input.
    size_t last_pooled = 0;           // The token that Mode::last takes.

    [[nodiscard]] const PoolingInput& input() const { return job->inputs()[index]; }
    [[nodiscard]] size_t unseen() const { return input().tokens.size() - sequence.tokens().size(); }
  };

  void add_step(Slot& slot);
  // False if the pass has no room for the job's next input.
  [[nodiscard]] bool start_next(const std::shared_ptr<PoolingJob>& job);
  void fill_pass();
  void take_row(Slot& slot, size_t position, std::span<const float> row);
  void write_pooled(const Slot& slot, float* to) const;
  void run_pass();
  void free_slots();

  Runner& runner_;
  const Pooling& pooling_;
  uint32_t hidden_width_;
  uint32_t usual_rows_;
  HeadRunner head_;
  std::list<std::shared_ptr<PoolingJob>> jobs_;  // The first has the next turn.
  std::deque<Slot> slots_;
  std::vector<Slot*> spare_;
  std::vector<Slot*> running_;  // In the order of the pass. Only the last can be left unfinished by one.
  std::vector<Step> steps_;
  size_t rows_ = 0;
};

}  // namespace snug
