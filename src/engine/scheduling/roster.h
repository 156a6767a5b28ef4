#pragma once

#include <deque>
#include <functional>
#include <list>
#include <vector>

#include "engine/runner.h"
#include "engine/scheduling/entry.h"

namespace snug {

class Speculator;

// Decides which jobs run. Requests share the slots evenly: the next to get one is the request that holds the
// fewest, and of those the one that has waited longest. It may take a slot, and its pages, from a request
// that would still hold as many. A job that loses its slot is paused, and later computed again. Searches
// start in order among themselves, and other jobs may pass one that waits for slots. Borrows the runner and
// the speculator, which may be null. Only the constructor and add() allocate.
class Roster {
 public:
  using Entries = std::list<Entry>;

  // See Scheduler::Settings.
  Roster(Runner& runner, Speculator* speculator, uint32_t concurrency, bool keeps_last_sequence);

  // From now on a job waits for a prefix that another is computing, and until there is room for the answers
  // too. That delays its first token, and saves computing anything twice.
  void favour_throughput() { is_for_throughput_ = true; }

  // All one request's.
  void add(std::span<const std::shared_ptr<Job>> jobs);
  // In the order that they got their slots.
  [[nodiscard]] Entries& running() { return running_; }
  [[nodiscard]] size_t running_count() const { return running_.size(); }
  [[nodiscard]] size_t waiting_count() const { return waiting_.size(); }
  // How long its answer will probably be.
  [[nodiscard]] size_t expected_tokens(const Job& job) const;
  [[nodiscard]] uint64_t pauses() const { return pauses_; }

  void drop_ended(const std::function<void(const Job&)>& on_end);
  // Whether admit() might start a job.
  [[nodiscard]] bool could_admit() { return next_in_line() != waiting_.end(); }

  // The rest may pause jobs, which then lose their shares of the passes under way.
  // Gives each running job pages for its next token.
  void make_room_to_decode();
  // Starts the jobs that there are slots and pages for. No room is kept for their answers.
  void admit();
  // Moves on each search that has heard from all its beams. Returns how many tokens they have added.
  size_t advance_searches();

 private:
  using Place = Entries::iterator;

  // The first job that can get a slot, or the end.
  [[nodiscard]] Place next_in_line();
  // Those that must be free before it starts.
  [[nodiscard]] size_t slots_to_start(const Entry& entry) const;
  // A parked beam of the same search, or the end.
  [[nodiscard]] Place parked_beside(const Entry& entry);
  // The latest job of the request that holds the most slots or, if that is a beam, a parked one beside it.
  [[nodiscard]] Place least_deserving();
  // Whether its whole search is paused with it. Beams that take turns in too few slots waste work.
  [[nodiscard]] bool pauses_search(const Entry& entry) const;
  // The first job that must make way for this one to have so many free slots, or the end.
  [[nodiscard]] Place giving_way_to(const Entry& entry, size_t slots = 1);
  [[nodiscard]] bool has_search() const;
  void admit_beams();
  // For throughput, in throughput.cpp.
  void admit_in_order();
  // How many of its tokens are worth waiting for a running job to compute. Counts that wait.
  [[nodiscard]] size_t awaited_tokens(Entry& entry) const;
  // That it is expected to take beyond those of its known tokens.
  [[nodiscard]] size_t answer_pages(const Entry& entry) const;
  void learn_answer_length(const Job& job);
  [[nodiscard]] bool fits_encoder_pass(const Entry& entry) const;
  // False, with no change, if there is no slot or too few pages.
  [[nodiscard]] bool start(Place entry);
  [[nodiscard]] bool find_pages(const Entry& entry);
  void pause(Place entry);
  void pause_with_search(Place entry);
  void release(Entry& entry);
  void follow_parents(const Entry::Search& search);

  Runner& runner_;
  Speculator* speculator_;
  bool keeps_last_sequence_;
  std::deque<Slot> slots_;
  std::vector<Slot*> spare_slots_;
  Entries running_;
  Entries waiting_;  // Of one request's, those that were paused come first.
  uint64_t turns_ = 0;
  uint64_t pauses_ = 0;
  size_t encoder_rows_ = 0;  // Of the jobs that this admit() has started.
  bool is_for_throughput_ = false;
  double usual_answer_tokens_ = 256;     // Follows the answers that end.
  size_t kept_pages_ = 0;                // Which a job that starts must leave free.
  std::shared_ptr<const Job> last_job_;  // Whose images the last sequence has borrowed, if it is kept.
};

}  // namespace snug
