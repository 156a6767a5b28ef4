#include "engine/scheduling/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "engine/speculation/speculator.h"

namespace snug {
Scheduler::Scheduler(Runner& runner, Settings settings, Speculator* speculator)
    : runner_(runner),
      settings_(std::move(settings)),
      speculator_(speculator),
      roster_(runner, speculator, settings_.concurrency, settings_.keeps_last_sequence),
      running_(roster_.running()) {
  steps_.reserve(settings_.concurrency);
  queries_.reserve(runner.plan().logit_rows);
  drafts_.reserve(settings_.concurrency);
  if (settings_.is_for_throughput) prepare_to_pace();
}

void Scheduler::step() {
  const Stopwatch clock;
  drop_ended();
  if (!started_) {
    roster_.make_room_to_decode();
    roster_.admit();
    encode_prompts();
    read_image();
    drop_ended();
    if (std::ranges::all_of(running_, &Entry::is_parked)) return;
    share_out_rows();
    if (std::ranges::none_of(running_, &Entry::rows)) return;  // All wait for the tower.
    add_guesses();
    start_pass();
  }
  if (const std::optional<PassId> pass = std::exchange(started_, std::nullopt)) {
    for (Entry& entry : running_) entry.taken = std::exchange(entry.started, {});
    if (can_run_ahead()) run_ahead();
    take_results(*pass);
    note_pass(clock.seconds());
    counts_.new_tokens += roster_.advance_searches();
  }
  drop_ended();
}

Scheduler::Counts Scheduler::counts() const {
  Counts counts = counts_;
  counts.running = running_.size();
  counts.waiting = roster_.waiting_count();
  counts.pauses = roster_.pauses();
  if (speculator_ != nullptr) {
    counts.guessed_tokens = speculator_->counts().guessed;
    counts.accepted_tokens = speculator_->counts().accepted;
  }
  for (const PagePool& pool : runner_.pools()) {
    if (pool.sort() == PagePool::Sort::window || pool.sort() == PagePool::Sort::recurrent ||
        pool.spacing() > 1)
      continue;
    counts.pages = pool.page_count();
    counts.held_pages = std::max(counts.held_pages, pool.page_count() - pool.free_count());
  }
  return counts;
}

void Scheduler::drop_ended() {
  roster_.drop_ended(settings_.on_end);
  if (running_.empty()) started_.reset();
}

void Scheduler::encode_prompts() {
  steps_.clear();
  for (const Entry& entry : running_) {
    if (entry.needs_encoding) steps_.push_back({&entry.sequence(), entry.encoder_prompt()});
  }
  if (steps_.empty()) return;
  try {
    runner_.encode(steps_);
    for (Entry& entry : running_) {
      if (!std::exchange(entry.needs_encoding, false)) continue;
      counts_.prompt_tokens += entry.encoder_prompt().size();
      SNUG_CHECK(entry.sequence().make_room(entry.unseen()));  // Encoding starts a sequence afresh.
    }
  } catch (const Error& error) {
    for (const Entry& entry : running_) {
      if (!entry.needs_encoding) continue;
      entry.job->failed_with_pass = true;
      entry.job->fail(error.what(), error.kind());
    }
  }
}

void Scheduler::share_out_rows() {
  size_t free_rows = runner_.plan().pass_rows;
  size_t spare_logit_rows = runner_.plan().logit_rows - running_.size();
  bool has_streams = false;
  for (Entry& entry : running_) {
    entry.reuse_pages();
    entry.rows = entry.unseen() == 1 && !entry.is_scoring() ? rows_with_images(entry, 1, 1) : 0;
    free_rows -= entry.rows;
    has_streams = has_streams || entry.rows > 0;
  }
  size_t unused_rows = free_rows;
  if (has_streams) free_rows = std::min<size_t>(free_rows, settings_.rows_beside_streams);

  const auto give = [&](Entry& entry, size_t rows) {
    entry.rows = rows_with_images(entry, rows, unused_rows);
    if (entry.is_scoring() && entry.logit_rows() > 0) {
      entry.rows -= entry.logit_rows() - std::min(entry.logit_rows(), spare_logit_rows + 1);
      spare_logit_rows -= entry.logit_rows() - 1;
    }
    free_rows -= std::min(free_rows, entry.rows);
    unused_rows -= entry.rows;
  };
  if (has_streams)
    free_rows = std::min(free_rows, paced_rows(std::ranges::count(running_, 1U, &Entry::rows)));
  // Half the pass may go to prompts that it finishes, so that a long one does not hold up all that follow.
  const size_t kept_rows = free_rows - free_rows / 2;
  for (Entry& entry : running_) {
    if (entry.rows == 0 && entry.unseen() + kept_rows <= free_rows) give(entry, entry.unseen());
  }
  for (Entry& entry : running_) {
    if (entry.rows == 0) give(entry, std::min(entry.unseen(), free_rows));
  }
}

bool Scheduler::has_no_lead(const Entry& entry) const {
  return speculator_ == nullptr ||
         speculator_->has_no_lead(entry.known(), entry.slot->history, entry.encoder_prompt());
}

// Guesses get the rows that prompts leave.
void Scheduler::add_guesses() {
  drafts_.clear();
  // A pass with guesses must be waited for, which a poor guess is not worth.
  const bool goes_without =
      speculator_ == nullptr ||
      (runner_.can_run_ahead() &&
       std::ranges::all_of(running_, [&](const Entry& entry) { return has_no_lead(entry); }));
  size_t rows = 0;
  size_t logit_rows = 0;
  for (Entry& entry : running_) {
    rows += entry.rows;
    logit_rows += entry.logit_rows();
    entry.draft = nullptr;
    Job& job = *entry.job;
    if (goes_without || entry.unseen() > 1 || entry.rows == 0 || job.made() == 0 || entry.search) continue;
    const JobOrder& order = job.order();
    entry.draft = &drafts_.emplace_back(Draft{.sequence = &entry.sequence(),
                                              .history = &entry.slot->history,
                                              .tokens = job.all_tokens(),
                                              .known = entry.known().size(),
                                              .sampling = &order.sampling,
                                              .steering = entry.query_at(entry.known().size()).steering,
                                              .end_tokens = order.end_tokens,
                                              .encoder_prompt = entry.encoder_prompt()});
  }
  if (drafts_.empty()) return;
  speculator_->guess(drafts_, rows - drafts_.size(),
                     std::min(runner_.plan().pass_rows - rows, runner_.plan().logit_rows - logit_rows));
}

void Scheduler::add_step(Entry& entry, const Step& step) {
  const size_t end = entry.sequence().tokens().size() + step.tokens.size();
  entry.started = {entry.rows, end, queries_.size(), step.logit_rows};
  steps_.push_back(step);
  for (size_t position = end + 1 - step.logit_rows; position <= end; ++position) {
    // A grammar's mask is worked out while the pass runs.
    const bool is_late =
        (entry.job->is_constrained() || entry.needs_logits()) && position >= entry.job->answer_start();
    queries_.push_back(is_late ? Query() : entry.query_at(position));
  }
}

void Scheduler::forward() {
  try {
    started_ = runner_.forward(steps_, queries_);
  } catch (const Error& error) {
    for (Entry& entry : running_) {
      if (std::exchange(entry.started, {}).rows == 0) continue;
      entry.job->failed_with_pass = true;
      entry.job->fail(error.what(), error.kind());
    }
  }
}

void Scheduler::start_pass() {
  steps_.clear();
  queries_.clear();
  for (Entry& entry : running_) {
    if (entry.rows == 0) continue;
    const size_t guesses = entry.draft != nullptr ? entry.draft->guesses : 0;
    add_step(entry, {&entry.sequence(),
                     entry.job->all_tokens().subspan(entry.sequence().tokens().size(), entry.rows + guesses),
                     static_cast<uint32_t>(entry.logit_rows() + guesses),
                     guesses == 0 && !settings_.keeps_last_sequence});
  }
  forward();
}

// It can if the next pass is the same whichever tokens this one gives. A job that they end wastes its row.
bool Scheduler::can_run_ahead() {
  if (!runner_.can_run_ahead() || !drafts_.empty() || roster_.could_admit()) return false;
  return std::ranges::all_of(running_, [&](const Entry& entry) {
    const Job& job = *entry.job;
    const size_t known = entry.known().size();
    return entry.taken.end == known && job.made() + 1 < job.order().most_new_tokens &&
           !job.is_constrained() && !entry.needs_logits() && known != runner_.short_tokens() &&
           has_no_lead(entry) && entry.sequence().make_room(1);
  });
}

void Scheduler::run_ahead() {
  ++counts_.passes_ahead;
  steps_.clear();
  queries_.clear();
  for (Entry& entry : running_) {
    const std::span<TokenId> unknown = entry.job->all_tokens().subspan(entry.taken.end, 1);
    unknown[0] = 0;
    entry.rows = 1;
    add_step(entry, {&entry.sequence(), unknown, 1, false,
                     entry.taken.first_logit_row + entry.taken.logit_rows - 1});
  }
  forward();
}

void Scheduler::take_results(PassId pass) {
  ++counts_.passes;
  for (Entry& entry : running_) {
    if (entry.taken.rows == 0 || entry.job->has_ended()) continue;
    try {
      take_rows(entry, pass);
      if (entry.started.rows == 0) continue;
      entry.sequence().correct_last_token(entry.known().back());
      if (!settings_.keeps_last_sequence) entry.sequence().publish_pages();
    } catch (const Error& error) {
      entry.job->fail(error.what(), error.kind());
    }
  }
  if (drafts_.empty()) return;
  speculator_->settle(drafts_);
  if (settings_.keeps_last_sequence) return;
  for (const Draft& draft : drafts_) draft.sequence->publish_pages();
}

void Scheduler::take_rows(Entry& entry, PassId pass) {
  const Job& job = *entry.job;
  const Entry::Share& share = entry.taken;
  if (share.rows > 1 || share.end <= job.answer_start()) counts_.prompt_tokens += share.rows;
  for (size_t row = 0; row < share.logit_rows; ++row) {
    const size_t position = share.end - share.logit_rows + row + 1;
    take_row(entry, position, pass, share.first_logit_row + row);
    if (entry.draft == nullptr) continue;
    ++entry.draft->made;
    if (job.has_ended() || position == share.end ||
        job.choice_at(position).token != entry.sequence().tokens()[position])
      return;
  }
}

void Scheduler::take_row(Entry& entry, size_t position, PassId pass, size_t row) {
  Job& job = *entry.job;
  const JobOrder& order = job.order();
  Query query = entry.query_at(position);
  if (position < job.answer_start()) {
    job.score(position, runner_.result(pass, row, query).choice.logprob);
    entry.scored_end = std::max(entry.scored_end, position + 1);
    return;
  }
  if (position == job.answer_start()) counts_.cached_tokens += job.cached_tokens;
  if (order.most_new_tokens == 0) return job.end(Ending::length);

  query.steering.allowed = job.allowed_tokens();
  Choice choice{};
  if (entry.needs_logits()) {
    const std::span<float> logits = runner_.result(pass, row, {.kind = Query::Kind::values}).values;
    const JobRules rules = entry.rules();
    if (entry.search) return entry.search->beams.offer(entry.beam, logits, query, rules, runner_.sampler());
    Sampler::fill_top(logits, order.shown_tokens, query.top);
    choice = runner_.sampler().choose(logits, query.history, query.sampling, query.steering, &rules);
  } else {
    choice = runner_.result(pass, row, query).choice;
  }
  Ending ending = job.ending_at(choice.token);
  if (ending != Ending::eos && order.completes_stop && order.completes_stop(choice.token))
    ending = Ending::stop;
  job.append(choice, ending);
  ++counts_.new_tokens;
}

}  // namespace snug
