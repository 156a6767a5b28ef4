#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "base/thread_pool.h"
#include "engine/runner.h"
#include "engine/scheduling/counts.h"
#include "engine/scheduling/roster.h"

namespace snug {

// Continuous batching: makes up each pass from the jobs that the roster runs, and takes its results.
// For one thread. Borrows the runner and the speculator, which may be null.
class Scheduler {
 public:
  using Counts = SchedulerCounts;

  struct Settings {
    uint32_t concurrency = 1;
    // While any job is decoding, a pass takes at most so many tokens of prompts.
    uint32_t rows_beside_streams = UINT32_MAX;
    // For one job at a time, as in a chat: each takes over what it has in common with the last, to the token.
    // Otherwise jobs share whole pages.
    bool keeps_last_sequence = false;
    std::function<void(const Job&)> on_end;  // May be empty.
    bool is_for_throughput = false;          // See Roster::favour_throughput().
    uint32_t mask_threads = 1;               // That share the work on constraints' masks, this one included.
  };

  Scheduler(Runner& runner, Settings settings, Speculator* speculator = nullptr);

  // All one request's jobs, with each search's beams side by side. A prompt and its answer together must fit
  // the plan's context.
  void add(std::span<const std::shared_ptr<Job>> jobs) { roster_.add(jobs); }
  [[nodiscard]] bool is_idle() const { return roster_.running_count() + roster_.waiting_count() == 0; }
  // Takes the results of at most one pass, after one of an encoder. If one fails, so do the jobs that were in
  // it. On GPUs that sample, further passes are started first.
  void step();
  [[nodiscard]] Counts counts() const;

 private:
  struct PassUnderWay {
    PassId id = 0;
    size_t logit_rows = 0;
    bool lacks_masks = false;   // It has rows of jobs with a constraint, which are yet to be sampled.
    bool keeps_logits = false;  // No pass may follow before its results are taken.
  };

  void drop_ended();
  void encode_prompts();
  void share_out_rows();
  // Gives a row to each job that is decoding, or to as many as should share a pass. Returns how many.
  size_t give_decoding_rows();
  // The job whose image is due, if the tower has not finished with that. Otherwise null.
  [[nodiscard]] const Entry* image_reader() const;
  // Takes the tower a stage further with it.
  void read_image();
  // How many rows a job can take if it is offered `rows`, of the `free_rows` that the pass has left. It stops
  // before an image that the tower has not read, and may take more so as not to cut one that looks both ways.
  [[nodiscard]] size_t rows_with_images(const Entry& entry, size_t rows, size_t free_rows) const;
  // For throughput, in throughput.cpp.
  void prepare_to_pace();
  // The most tokens of prompts that are to go beside so many of answers.
  [[nodiscard]] size_t paced_rows(size_t answer_rows) const;
  void note_pass(size_t rows, double seconds);
  // For passes that overlap, in overlap.cpp.
  [[nodiscard]] uint64_t passes_under_way() const { return started_count_ - taken_count_; }
  [[nodiscard]] PassUnderWay& pass_at(uint64_t number) { return passes_[number % passes_.size()]; }
  [[nodiscard]] bool wants_guesses() const;
  // Whether the jobs need something between passes that only an idle runner can give.
  [[nodiscard]] bool needs_idle_runner();
  [[nodiscard]] bool can_follow_last_pass();
  // Whether it can have a row for the token that it awaits, for which it then has room.
  [[nodiscard]] bool can_run_ahead(const Entry& entry) const;
  [[nodiscard]] size_t most_decoding_rows();
  // Starts on all the last pass's rows that wait for a constraint's mask.
  void send_masks();

  // False if there is none to start yet, or it has failed.
  bool start_pass();
  void add_guesses();
  void add_step(Entry& entry);
  void fail_pass(uint64_t number, const Error& error);
  // Of the oldest pass under way. Returns its rows.
  size_t take_results();
  void take_rows(Entry& entry, const Share& share, PassId pass);
  void take_row(Entry& entry, size_t position, PassId pass, size_t row);

  Runner& runner_;
  Settings settings_;
  Speculator* speculator_;
  Roster roster_;
  Roster::Entries& running_;
  std::vector<Step> steps_;
  std::vector<Query> queries_;
  std::array<PassUnderWay, kMostPassesUnderWay> passes_;
  uint64_t started_count_ = 0;
  uint64_t taken_count_ = 0;
  std::vector<Draft> drafts_;
  std::vector<const Entry*> masked_;
  ThreadPool mask_threads_;
  Counts counts_;
  double disk_seconds_ = 0;     // For each pass, if prompts are paced.
  double rows_per_second_ = 0;  // In the fastest pass.
};

}  // namespace snug
