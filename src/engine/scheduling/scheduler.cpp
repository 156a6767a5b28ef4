#include "engine/scheduling/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "engine/speculation/speculator.h"

namespace snug {
namespace {

void fail_job(Job& job, const Error& error) {
  job.failure = error.what();
  job.failure_kind = error.kind();
  job.end(Ending::failed);
}

}  // namespace

std::span<const TokenId> Scheduler::Entry::known() const {
  return job->tokens_before(job->answer_start() + job->progress().new_tokens);
}

bool Scheduler::Entry::is_scoring() const {
  return job->order().scores_prompt && scored_end < job->answer_start();
}

size_t Scheduler::Entry::logit_rows() const {
  if (!is_scoring()) return rows == unseen() ? 1 : 0;
  const size_t end = sequence->tokens().size() + rows;
  return std::min(rows, end + 1 - std::min(end + 1, scored_end));
}

std::span<const TokenId> Scheduler::Entry::encoder_prompt() const {
  return job->order().decoder_start ? job->order().prompt : std::span<const TokenId>();
}

Query Scheduler::Entry::query_at(size_t position) const {
  const JobOrder& order = job->order();
  Query query{.kind = Query::Kind::score, .history = job->tokens_before(position)};
  if (position < job->answer_start()) {
    query.token = job->tokens_before(position + 1).back();
  } else {
    if (order.most_new_tokens == 0) return {};
    const bool may_end = position - job->answer_start() >= order.least_new_tokens;
    query.kind = Query::Kind::choice;
    query.sampling = order.sampling;
    query.steering = {job->answer_start(), order.penalties, order.biases,
                      may_end ? std::span<const TokenId>() : order.end_tokens};
  }
  query.top = job->top_at(position);
  return query;
}

Scheduler::Scheduler(Runner& runner, Settings settings, Speculator* speculator)
    : runner_(runner), settings_(std::move(settings)), speculator_(speculator) {
  const uint32_t concurrency = settings_.concurrency;
  SNUG_CHECK(concurrency == 1 || !settings_.keeps_last_sequence);
  while (sequences_.size() < concurrency)
    spare_sequences_.push_back(
        &sequences_.emplace_back(runner.pools(), runner.plan().context_tokens, runner.short_tokens()));
  running_.reserve(concurrency);
  steps_.reserve(concurrency);
  queries_.reserve(runner.plan().logit_rows);
  drafts_.reserve(concurrency);
}

void Scheduler::add(std::shared_ptr<Job> job) {
  const size_t first_scored = job->order().first_scored;
  waiting_.push_back({.job = std::move(job), .scored_end = first_scored});
}

void Scheduler::step() {
  drop_ended();
  if (!started_) {
    make_room_to_decode();
    admit();
    drop_ended();
    if (running_.empty()) return;
    share_out_rows();
    add_guesses();
    start_pass();
  }
  if (const std::optional<PassId> pass = std::exchange(started_, std::nullopt)) {
    for (Entry& entry : running_) entry.taken = std::exchange(entry.started, {});
    if (can_run_ahead()) run_ahead();
    take_results(*pass);
  }
  drop_ended();
}

Scheduler::Counts Scheduler::counts() const {
  Counts counts = counts_;
  counts.running = running_.size();
  counts.waiting = waiting_.size();
  if (speculator_ != nullptr) {
    counts.guessed_tokens = speculator_->counts().guessed;
    counts.accepted_tokens = speculator_->counts().accepted;
  }
  for (const PagePool& pool : runner_.pools()) {
    if (pool.sort() == PagePool::Sort::window || pool.sort() == PagePool::Sort::recurrent) continue;
    counts.pages = pool.page_count();
    counts.held_pages = std::max(counts.held_pages, pool.page_count() - pool.free_count());
  }
  return counts;
}

void Scheduler::release(Entry& entry) {
  if (entry.sequence == nullptr) return;
  if (!settings_.keeps_last_sequence || runner_.model().has_encoder() ||
      entry.job->progress().ending == Ending::failed || entry.job->is_cancelled()) {
    if (speculator_ != nullptr) speculator_->forget(*entry.sequence);
    entry.sequence->clear();
  }
  spare_sequences_.push_back(entry.sequence);
  entry.sequence = nullptr;
}

void Scheduler::drop_ended() {
  const auto drop_from = [&](auto& entries) {
    for (Entry& entry : entries) {
      if (entry.job->is_cancelled() && entry.job->progress().ending == Ending::none)
        entry.job->end(Ending::cancelled);
      if (entry.job->progress().ending == Ending::none) continue;
      release(entry);
      if (settings_.on_end) settings_.on_end(*entry.job);
      entry.job.reset();
    }
    std::erase_if(entries, [](const Entry& entry) { return entry.job == nullptr; });
  };
  drop_from(running_);
  drop_from(waiting_);
  if (running_.empty()) started_.reset();
}

void Scheduler::make_room_to_decode() {
  for (size_t index = 0; index < running_.size();) {
    running_[index].sequence->aim_at(running_[index].known().size());
    if (running_[index].sequence->make_room(running_[index].unseen())) {
      ++index;
      continue;
    }
    SNUG_CHECK(running_.size() > 1);
    release(running_.back());
    waiting_.push_front(std::move(running_.back()));
    running_.pop_back();
    ++counts_.pauses;
  }
}

// The last token always runs, since its logits were not kept, and so do those that are yet to be scored.
std::span<const TokenId> Scheduler::Entry::reusable() const {
  return known().first(is_scoring() ? scored_end - 1 : known().size() - 1);
}

void Scheduler::reuse_pages(Entry& entry) {
  const size_t count = entry.sequence->reuse_pages(entry.reusable());
  if (entry.job->progress().new_tokens == 0) entry.job->cached_tokens += count;
}

bool Scheduler::find_pages(Entry& entry) {
  const JobOrder& order = entry.job->order();
  if (order.decoder_start && !entry.sequence->restart_for_encoder(order.prompt.size())) return false;
  const std::span<const TokenId> reusable = entry.reusable();
  if (!entry.sequence->tokens().empty())
    entry.sequence->roll_back_to(std::ranges::mismatch(reusable, entry.sequence->tokens()).in1 -
                                 reusable.begin());
  entry.sequence->aim_at(entry.known().size());
  if (entry.job->progress().new_tokens == 0) entry.job->cached_tokens = entry.sequence->tokens().size();
  entry.sequence->keep_state_near(entry.job->answer_start());
  reuse_pages(entry);
  // Checked first, since pages that are taken and given back no longer serve as a cache. A page is left for
  // each running job, or this one would often be paused again at once.
  const size_t needed =
      ceil_div(entry.known().size(), kPageTokens) - entry.sequence->tokens().size() / kPageTokens;
  for (const PagePool& pool : runner_.pools()) {
    if (pool.sort() == PagePool::Sort::whole && !running_.empty() &&
        pool.free_count() < needed + running_.size())
      return false;
  }
  return entry.sequence->make_room(entry.unseen());
}

void Scheduler::admit() {
  steps_.clear();
  const size_t first = running_.size();
  size_t encoder_rows = 0;
  while (!waiting_.empty() && !spare_sequences_.empty()) {
    Entry& entry = waiting_.front();
    const JobOrder& order = entry.job->order();
    if (order.decoder_start && encoder_rows + order.prompt.size() > runner_.plan().pass_rows) break;
    entry.sequence = spare_sequences_.back();
    spare_sequences_.pop_back();
    if (!find_pages(entry)) {
      SNUG_CHECK(!running_.empty());
      release(entry);
      break;
    }
    if (!std::exchange(entry.has_started, true)) entry.job->started_seconds = entry.job->age.seconds();
    if (order.decoder_start) {
      steps_.push_back({entry.sequence, order.prompt});
      encoder_rows += order.prompt.size();
    }
    running_.push_back(std::move(entry));
    waiting_.pop_front();
  }
  if (steps_.empty()) return;
  try {
    runner_.encode(steps_);
    counts_.prompt_tokens += encoder_rows;
    // Encoding starts a sequence afresh.
    for (size_t index = first; index < running_.size(); ++index)
      SNUG_CHECK(running_[index].sequence->make_room(running_[index].unseen()));
  } catch (const Error& error) {
    for (size_t index = first; index < running_.size(); ++index) fail_job(*running_[index].job, error);
  }
}

void Scheduler::share_out_rows() {
  size_t free_rows = runner_.plan().pass_rows;
  size_t spare_logit_rows = runner_.plan().logit_rows - running_.size();
  bool has_streams = false;
  for (Entry& entry : running_) {
    reuse_pages(entry);
    entry.rows = entry.unseen() == 1 && !entry.is_scoring() ? 1 : 0;
    free_rows -= entry.rows;
    has_streams = has_streams || entry.rows > 0;
  }
  if (has_streams) free_rows = std::min<size_t>(free_rows, settings_.rows_beside_streams);

  const auto give = [&](Entry& entry, size_t rows) {
    entry.rows = rows;
    if (entry.is_scoring() && entry.logit_rows() > 0) {
      entry.rows -= entry.logit_rows() - std::min(entry.logit_rows(), spare_logit_rows + 1);
      spare_logit_rows -= entry.logit_rows() - 1;
    }
    free_rows -= entry.rows;
  };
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
  return speculator_ == nullptr || speculator_->has_no_lead(entry.known(), entry.encoder_prompt());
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
    if (goes_without || entry.unseen() > 1 || entry.rows == 0 || job.progress().new_tokens == 0) continue;
    const JobOrder& order = job.order();
    entry.draft = &drafts_.emplace_back(Draft{.sequence = entry.sequence,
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
  const size_t end = entry.sequence->tokens().size() + step.tokens.size();
  entry.started = {entry.rows, end, queries_.size(), step.logit_rows};
  steps_.push_back(step);
  for (size_t position = end + 1 - step.logit_rows; position <= end; ++position) {
    // A grammar's mask is worked out while the pass runs.
    const bool is_masked = entry.job->is_constrained() && position >= entry.job->answer_start();
    queries_.push_back(is_masked ? Query() : entry.query_at(position));
  }
}

void Scheduler::forward() {
  try {
    started_ = runner_.forward(steps_, queries_);
  } catch (const Error& error) {
    for (Entry& entry : running_) {
      if (std::exchange(entry.started, {}).rows > 0) fail_job(*entry.job, error);
    }
  }
}

void Scheduler::start_pass() {
  steps_.clear();
  queries_.clear();
  for (Entry& entry : running_) {
    if (entry.rows == 0) continue;
    const size_t guesses = entry.draft != nullptr ? entry.draft->guesses : 0;
    add_step(entry, {entry.sequence,
                     entry.job->all_tokens().subspan(entry.sequence->tokens().size(), entry.rows + guesses),
                     static_cast<uint32_t>(entry.logit_rows() + guesses),
                     guesses == 0 && !settings_.keeps_last_sequence});
  }
  forward();
}

// It can if the next pass is the same whichever tokens this one gives. A job that they end wastes its row.
bool Scheduler::can_run_ahead() {
  if (!runner_.can_run_ahead() || !drafts_.empty() || (!waiting_.empty() && !spare_sequences_.empty()))
    return false;
  return std::ranges::all_of(running_, [&](const Entry& entry) {
    const Job& job = *entry.job;
    const size_t known = entry.known().size();
    return entry.taken.end == known && job.progress().new_tokens + 1 < job.order().most_new_tokens &&
           !job.is_constrained() && known != runner_.short_tokens() && has_no_lead(entry) &&
           entry.sequence->make_room(1);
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
    add_step(entry,
             {entry.sequence, unknown, 1, false, entry.taken.first_logit_row + entry.taken.logit_rows - 1});
  }
  forward();
}

void Scheduler::take_results(PassId pass) {
  ++counts_.passes;
  for (Entry& entry : running_) {
    if (entry.taken.rows == 0 || entry.job->progress().ending != Ending::none) continue;
    try {
      take_rows(entry, pass);
      if (entry.started.rows == 0) continue;
      entry.sequence->correct_last_token(entry.known().back());
      if (!settings_.keeps_last_sequence) entry.sequence->publish_pages();
    } catch (const Error& error) {
      fail_job(*entry.job, error);
    }
  }
  if (drafts_.empty()) return;
  speculator_->settle(drafts_);
  if (settings_.keeps_last_sequence) return;
  for (const Draft& draft : drafts_) draft.sequence->publish_pages();
}

void Scheduler::take_rows(Entry& entry, PassId pass) {
  const Job& job = *entry.job;
  const Share& share = entry.taken;
  if (share.rows > 1 || share.end <= job.answer_start()) counts_.prompt_tokens += share.rows;
  for (size_t row = 0; row < share.logit_rows; ++row) {
    const size_t position = share.end - share.logit_rows + row + 1;
    take_row(entry, position, pass, share.first_logit_row + row);
    if (entry.draft == nullptr) continue;
    ++entry.draft->made;
    if (job.progress().ending != Ending::none || position == share.end ||
        job.choice_at(position).token != entry.sequence->tokens()[position])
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

  const size_t count = position - job.answer_start() + 1;
  query.steering.allowed = job.allowed_tokens();
  const Choice choice = runner_.result(pass, row, query).choice;
  Ending ending = count == order.most_new_tokens ? Ending::length : Ending::none;
  if (std::ranges::find(order.end_tokens, choice.token) != order.end_tokens.end()) {
    ending = Ending::eos;
  } else if (order.completes_stop && order.completes_stop(choice.token)) {
    ending = Ending::stop;
  }
  job.append(choice, ending);
  ++counts_.new_tokens;
}

}  // namespace snug
