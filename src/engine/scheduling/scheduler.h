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
// For one thread. Borrows the runner and the speculator, which may be null.
class Scheduler {
 public:
  struct Counts {
    size_t running = 0;
    size_t waiting = 0;
    size_t held_pages = 0;  // Of the fullest pool.
    size_t pages = 0;
    uint64_t passes = 0;
    uint64_t passes_ahead = 0;  // Started before the results of the one before were taken.
    uint64_t pauses = 0;
    uint64_t prompt_tokens = 0;  // Computed, again after a pause too.
    uint64_t cached_tokens = 0;
    uint64_t new_tokens = 0;
    uint64_t guessed_tokens = 0;
    uint64_t accepted_tokens = 0;
  };

  struct Settings {
    uint32_t concurrency = 1;
    // While any job is decoding, a pass takes at most so many tokens of prompts.
    uint32_t rows_beside_streams = UINT32_MAX;
    // For one job at a time, as in a chat: each takes over what it has in common with the last, to the token.
    // Otherwise jobs share whole pages.
    bool keeps_last_sequence = false;
    std::function<void(const Job&)> on_end;  // May be empty.
  };

  Scheduler(Runner& runner, Settings settings, Speculator* speculator = nullptr);

  // Its prompt and answer together must fit the plan's context.
  void add(std::shared_ptr<Job> job);
  [[nodiscard]] bool is_idle() const { return running_.empty() && waiting_.empty(); }
  // Takes the results of at most one pass, after one of an encoder. If one fails, so do the jobs that were in
  // it. Where a GPU can feed itself, the next pass is started first.
  void step();
  [[nodiscard]] Counts counts() const;

 private:
  // One job's part of a pass that has started.
  struct Share {
    size_t rows = 0;  // Guesses aside.
    size_t end = 0;   // The tokens that its sequence has seen after it.
    size_t first_logit_row = 0;
    size_t logit_rows = 0;
  };

  struct Entry {
    std::shared_ptr<Job> job;
    Sequence* sequence = nullptr;
    size_t scored_end = 0;  // The first position of the prompt that has no log-probability yet.
    bool has_started = false;
    size_t rows = 0;  // In the pass being made up, guesses aside.
    Draft* draft = nullptr;
    Share started;  // In the last pass to start,
    Share taken;    // and in the one whose results are being taken.

    [[nodiscard]] std::span<const TokenId> known() const;
    [[nodiscard]] size_t unseen() const { return known().size() - sequence->tokens().size(); }
    [[nodiscard]] std::span<const TokenId> reusable() const;
    [[nodiscard]] bool is_scoring() const;
    [[nodiscard]] size_t logit_rows() const;
    [[nodiscard]] std::span<const TokenId> encoder_prompt() const;
    // For the token at this position. Leaves a constraint out, which knows only the next token.
    [[nodiscard]] Query query_at(size_t position) const;
  };

  void drop_ended();
  void make_room_to_decode();
  void admit();
  [[nodiscard]] bool find_pages(Entry& entry);
  void reuse_pages(Entry& entry);
  void share_out_rows();
  void add_guesses();
  [[nodiscard]] bool has_no_lead(const Entry& entry) const;
  void add_step(Entry& entry, const Step& step);
  void forward();
  void start_pass();
  [[nodiscard]] bool can_run_ahead();
  void run_ahead();
  void take_results(PassId pass);
  void take_rows(Entry& entry, PassId pass);
  void take_row(Entry& entry, size_t position, PassId pass, size_t row);
  void release(Entry& entry);

  Runner& runner_;
  Settings settings_;
  Speculator* speculator_;
  std::deque<Sequence> sequences_;
  std::vector<Sequence*> spare_sequences_;
  std::vector<Entry> running_;  // Oldest first, and all older than those that wait.
  std::deque<Entry> waiting_;
  std::vector<Step> steps_;
  std::vector<Query> queries_;
  std::optional<PassId> started_;  // A pass whose results are yet to be taken.
  std::vector<Draft> drafts_;
  Counts counts_;
};

}  // namespace snug
