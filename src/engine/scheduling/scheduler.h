#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "engine/runner.h"
#include "engine/scheduling/job.h"
#include "engine/speculation/draft.h"

namespace snug {

class Speculator;

// Continuous batching. Jobs start in the order that they came, as soon as there are pages for what they have
// so far. When pages run out, the youngest is paused and later computed again, so the oldest always gets on.
// For one thread. Borrows the runner, the sampler and the speculator, which may be null.
class Scheduler {
 public:
  struct Counts {
    size_t running = 0;
    size_t waiting = 0;
    size_t held_pages = 0;  // Of the fullest pool.
    size_t pages = 0;
    uint64_t passes = 0;
    uint64_t pauses = 0;
    uint64_t prompt_tokens = 0;  // Computed, again after a pause too.
    uint64_t cached_tokens = 0;
    uint64_t new_tokens = 0;
    uint64_t guessed_tokens = 0;
    uint64_t accepted_tokens = 0;
  };

  // While any job is decoding, a pass takes at most `rows_beside_streams` tokens of prompts.
  Scheduler(Runner& runner, Sampler& sampler, uint32_t concurrency, uint32_t rows_beside_streams,
            std::function<void(const Job&)> on_end, Speculator* speculator = nullptr);

  // Its prompt and answer together must fit the plan's context.
  void add(std::shared_ptr<Job> job) { waiting_.push_back({std::move(job)}); }
  [[nodiscard]] bool is_idle() const { return running_.empty() && waiting_.empty(); }
  // At most one pass, after one of an encoder. If one fails, so do the jobs that were in it.
  void step();
  [[nodiscard]] Counts counts() const;

 private:
  struct Entry {
    std::shared_ptr<Job> job;
    Sequence* sequence = nullptr;
    size_t scored_end = 1;  // The first position of the prompt that has no log-probability yet.
    bool has_started = false;
    size_t rows = 0;  // In the pass being made up, guesses aside.
    Draft* draft = nullptr;

    [[nodiscard]] std::span<const TokenId> known() const;
    [[nodiscard]] size_t unseen() const { return known().size() - sequence->tokens().size(); }
    [[nodiscard]] bool is_scoring() const;
    [[nodiscard]] size_t logit_rows() const;
  };

  void drop_ended();
  void make_room_to_decode();
  void admit();
  [[nodiscard]] bool find_pages(Entry& entry);
  void reuse_pages(Entry& entry);
  void share_out_rows();
  void add_guesses();
  void run_pass();
  void take_rows(Entry& entry, const Step& step, const Logits& logits, size_t first_row);
  void take_logits(Entry& entry, size_t position, std::span<float> logits);
  void release(Entry& entry);

  Runner& runner_;
  Sampler& sampler_;
  Speculator* speculator_;
  uint32_t rows_beside_streams_;
  std::function<void(const Job&)> on_end_;
  std::deque<Sequence> sequences_;
  std::vector<Sequence*> spare_sequences_;
  std::vector<Entry> running_;  // Oldest first, and all older than those that wait.
  std::deque<Entry> waiting_;
  std::vector<Step> steps_;
  std::vector<Draft> drafts_;
  Counts counts_;
};

}  // namespace snug
