#pragma once

#include <functional>
#include <memory>
#include <vector>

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
  };

  Scheduler(Runner& runner, Settings settings, Speculator* speculator = nullptr);

  // All one request's jobs, with each search's beams side by side. A prompt and its answer together must fit
  // the plan's context.
  void add(std::span<const std::shared_ptr<Job>> jobs) { roster_.add(jobs); }
  [[nodiscard]] bool is_idle() const { return roster_.running_count() + roster_.waiting_count() == 0; }
  // Takes the results of at most one pass, after one of an encoder. If one fails, so do the jobs that were in
  // it. Where a GPU can feed itself, the next pass is started first.
  void step();
  [[nodiscard]] Counts counts() const;

 private:
  void drop_ended();
  void encode_prompts();
  void share_out_rows();
  // Takes the tower a stage further with the image that is due, if it has not finished.
  void read_image();
  // How many rows a job can take if it is offered `rows`, of the `free_rows` that the pass has left. It stops
  // before an image that the tower has not read, and may take more so as not to cut one that looks both ways.
  [[nodiscard]] size_t rows_with_images(const Entry& entry, size_t rows, size_t free_rows) const;
  // For throughput, in throughput.cpp.
  void prepare_to_pace();
  // The most tokens of prompts that are to go beside so many of answers.
  [[nodiscard]] size_t paced_rows(size_t answer_rows) const;
  void note_pass(double seconds);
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

  Runner& runner_;
  Settings settings_;
  Speculator* speculator_;
  Roster roster_;
  Roster::Entries& running_;
  std::vector<Step> steps_;
  std::vector<Query> queries_;
  std::optional<PassId> started_;  // A pass whose results are yet to be taken.
  std::vector<Draft> drafts_;
  Counts counts_;
  double disk_seconds_ = 0;     // For each pass, if prompts are paced.
  double rows_per_second_ = 0;  // In the fastest pass.
};

}  // namespace snug
