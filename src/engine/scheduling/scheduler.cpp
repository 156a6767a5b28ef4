#include "engine/scheduling/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "engine/speculation/speculator.h"

namespace snug {
namespace {

void fail_job(Job& job, const Error& error) {
  job.failure = error.what();
  job.end(Ending::failed);
}

// All but the constraint, which knows only the next token.
Steering steering_for(const Job& job, size_t position) {
  const JobOrder& order = job.order();
  const bool may_end = position - job.answer_start() >= order.least_new_tokens;
  return {job.answer_start(), order.penalties, order.biases,
          may_end ? std::span<const TokenId>() : order.end_tokens};
}

}  // namespace

std::span<const TokenId> Scheduler::Entry::known() const {
  return job->tokens_before(job->answer_start() + job->progress().new_tokens);
}

bool Scheduler::Entry::is_scoring() const {
  return job->order().scores_prompt && scored_end < job->answer_start();
}

size_t Scheduler::Entry::logit_rows() const { return is_scoring() ? rows : rows == unseen() ? 1 : 0; }

Scheduler::Scheduler(Runner& runner, Sampler& sampler, uint32_t concurrency, uint32_t rows_beside_streams,
                     std::function<void(const Job&)> on_end, Speculator* speculator)
    : runner_(runner),
      sampler_(sampler),
      speculator_(speculator),
      rows_beside_streams_(rows_beside_streams),
      on_end_(std::move(on_end)) {
  while (sequences_.size() < concurrency)
    spare_sequences_.push_back(
        &sequences_.emplace_back(runner.pools(), runner.plan().context_tokens, runner.short_tokens()));
  running_.reserve(concurrency);
  steps_.reserve(concurrency);
  drafts_.reserve(concurrency);
}

void Scheduler::step() {
  drop_ended();
  make_room_to_decode();
  admit();
  drop_ended();
  if (running_.empty()) return;
  share_out_rows();
  add_guesses();
  run_pass();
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
  if (speculator_ != nullptr) speculator_->forget(*entry.sequence);
  entry.sequence->clear();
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
      on_end_(*entry.job);
      entry.job.reset();
    }
    std::erase_if(entries, [](const Entry& entry) { return entry.job == nullptr; });
  };
  drop_from(running_);
  drop_from(waiting_);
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

void Scheduler::reuse_pages(Entry& entry) {
  // The last token always runs, since its logits were not kept, and so do those that are yet to be scored.
  const size_t end = entry.is_scoring() ? entry.scored_end - 1 : entry.known().size() - 1;
  const size_t count = entry.sequence->reuse_pages(entry.known().first(end));
  if (entry.job->progress().new_tokens == 0) entry.job->cached_tokens += count;
}

bool Scheduler::find_pages(Entry& entry) {
  const JobOrder& order = entry.job->order();
  if (order.decoder_start && !entry.sequence->restart_for_encoder(order.prompt.size())) return false;
  if (entry.job->progress().new_tokens == 0) entry.job->cached_tokens = 0;
  entry.sequence->aim_at(entry.known().size());
  entry.sequence->keep_state_near(entry.job->answer_start());
  reuse_pages(entry);
  // Checked first, since pages that are taken and given back no longer serve as a cache. A page is left for
  // each running job, or this one would often be paused again at once.
  const size_t needed =
      ceil_div(entry.known().size(), kPageTokens) - entry.sequence->tokens().size() / kPageTokens;
  for (const PagePool& pool : runner_.pools()) {
    if (pool.sort() == PagePool::Sort::whole && pool.free_count() < needed + running_.size()) return false;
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
  if (has_streams) free_rows = std::min<size_t>(free_rows, rows_beside_streams_);

  const auto give = [&](Entry& entry, size_t rows) {
    if (entry.is_scoring() && rows > 0) {
      rows = std::min(rows, spare_logit_rows + 1);
      spare_logit_rows -= rows - 1;
    }
    entry.rows = rows;
    free_rows -= rows;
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

// Guesses get the rows that prompts leave.
void Scheduler::add_guesses() {
  drafts_.clear();
  size_t rows = 0;
  size_t logit_rows = 0;
  for (Entry& entry : running_) {
    rows += entry.rows;
    logit_rows += entry.logit_rows();
    entry.draft = nullptr;
    Job& job = *entry.job;
    if (speculator_ == nullptr || entry.unseen() > 1 || entry.rows == 0 || job.progress().new_tokens == 0)
      continue;
    const JobOrder& order = job.order();
    entry.draft = &drafts_.emplace_back(
        Draft{.sequence = entry.sequence,
              .tokens = job.all_tokens(),
              .known = entry.known().size(),
              .sampling = &order.sampling,
              .steering = steering_for(job, entry.known().size()),
              .end_tokens = order.end_tokens,
              .encoder_prompt = order.decoder_start ? order.prompt : std::span<const TokenId>()});
  }
  if (drafts_.empty()) return;
  speculator_->guess(drafts_, rows - drafts_.size(),
                     std::min(runner_.plan().pass_rows - rows, runner_.plan().logit_rows - logit_rows));
}

void Scheduler::run_pass() {
  steps_.clear();
  for (const Entry& entry : running_) {
    if (entry.rows == 0) continue;
    const size_t guesses = entry.draft != nullptr ? entry.draft->guesses : 0;
    steps_.push_back({entry.sequence,
                      entry.job->all_tokens().subspan(entry.sequence->tokens().size(), entry.rows + guesses),
                      static_cast<uint32_t>(entry.logit_rows() + guesses), guesses == 0});
  }
  Logits logits;
  try {
    logits = runner_.forward(steps_);
  } catch (const Error& error) {
    for (const Entry& entry : running_) {
      if (entry.rows > 0) fail_job(*entry.job, error);
    }
    return;
  }
  ++counts_.passes;

  const Step* step = steps_.data();
  size_t row = 0;
  for (Entry& entry : running_) {
    if (entry.rows == 0) continue;
    try {
      take_rows(entry, *step, logits, row);
    } catch (const Error& error) {
      fail_job(*entry.job, error);
    }
    row += step++->logit_rows;
  }
  if (drafts_.empty()) return;
  speculator_->settle(drafts_);
  for (const Draft& draft : drafts_) draft.sequence->publish_pages();
}

void Scheduler::take_rows(Entry& entry, const Step& step, const Logits& logits, size_t first_row) {
  const Job& job = *entry.job;
  const std::span<const TokenId> seen = entry.sequence->tokens();
  if (entry.rows > 1 || seen.size() <= job.answer_start()) counts_.prompt_tokens += entry.rows;
  for (size_t row = 0; row < step.logit_rows; ++row) {
    const size_t position = seen.size() - step.logit_rows + row + 1;
    take_logits(entry, position, logits.row(first_row + row));
    if (entry.draft == nullptr) continue;
    ++entry.draft->made;
    if (job.progress().ending != Ending::none || position == seen.size() ||
        job.choice_at(position).token != seen[position])
      return;
  }
}

void Scheduler::take_logits(Entry& entry, size_t position, std::span<float> logits) {
  Job& job = *entry.job;
  const JobOrder& order = job.order();
  if (position < job.answer_start()) {
    job.score(position, Sampler::score(logits, job.tokens_before(position + 1).back(), job.top_at(position)));
    entry.scored_end = std::max(entry.scored_end, position + 1);
    return;
  }
  if (position == job.answer_start()) counts_.cached_tokens += job.cached_tokens;
  if (order.most_new_tokens == 0) return job.end(Ending::length);
  if (order.top_count > 0) Sampler::score(logits, 0, job.top_at(position));

  const size_t count = position - job.answer_start() + 1;
  Steering steering = steering_for(job, position);
  steering.allowed = job.allowed_tokens();
  const Choice choice = sampler_.choose(logits, job.tokens_before(position), order.sampling, steering);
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
