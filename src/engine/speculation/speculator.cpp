#include "engine/speculation/speculator.h"

#include <algorithm>

#include "base/error.h"

namespace snug {
namespace {

constexpr double kFading = 0.93;
constexpr double kFirstDraftSpeedUp = 3;
// A draft that does not pay is tried again this often, since the text may have changed.
constexpr size_t kPassesBetweenTrials = 64;

double as_number(size_t count) { return static_cast<double>(count); }

}  // namespace

Speculator::Speculator(Runner& runner, const Settings& settings)
    : runner_(runner),
      check_clock_(settings.check_cost),
      draft_clock_(settings.draft_cost),
      is_timed_(settings.is_timed),
      insists_(settings.insists),
      odds_(settings.draft_runner == &runner),
      passes_since_draft_(kPassesBetweenTrials),
      chains_(runner.plan().workload.concurrency) {
  if (settings.draft_runner != nullptr)
    drafter_.emplace(*settings.draft_runner, settings.draft_runner == &runner ? Part::draft : Part::decoder);
  steps_.reserve(chains_.size());
  stepping_.reserve(chains_.size());
}

void Speculator::guess(std::span<Draft> drafts, size_t prompt_rows, size_t spare_rows) {
  prompt_rows_ = prompt_rows;
  rows_ = prompt_rows + drafts.size();
  most_rows_ = rows_ + spare_rows;
  draft_seconds_ = 0;
  const double first_speed_up = drafter_ ? kFirstDraftSpeedUp : 1;
  token_seconds_ = check_clock_.seconds(drafts.size()) / as_number(drafts.size()) /
                   (spent_seconds_ > 0 ? std::max(plain_seconds_ / spent_seconds_, 1.0) : first_speed_up);
  begin_chains(drafts);
  look_up(drafts);
  if (drafter_) {
    choose_drafted(drafts);
    try {
      while (draft_once(drafts)) passes_since_draft_ = 0;
    } catch (const Error&) {
      // If the disk has failed, the true pass will say so.
      passes_since_draft_ = 0;
    }
    ++passes_since_draft_;
    for (const Draft& draft : drafts) drafter_->withdraw(draft);
    for (const Draft& draft : drafts) SNUG_CHECK(draft.sequence->make_room(1));
  }
  for (Draft& draft : drafts) {
    for (; !draft.sequence->make_room(1 + draft.guesses); --draft.guesses) --rows_;
  }
  check_time_ = {};
}

void Speculator::begin_chains(std::span<const Draft> drafts) {
  for (size_t index = 0; index < drafts.size(); ++index) {
    const Draft& draft = drafts[index];
    // The pass gives one token more than it has guesses. A long sequence's state is computed otherwise.
    const size_t short_tokens = runner_.short_tokens();
    const size_t longest =
        std::min(draft.tokens.size() - 1, draft.known > short_tokens ? SIZE_MAX : short_tokens);
    Chain& chain = chains_[index];
    chain = {.match = find_match(draft.tokens.first(draft.known), *draft.history, draft.encoder_prompt),
             .most = std::min<size_t>(longest - draft.known, kMostGuesses)};
    chain.is_open = chain.match.length > 0 && chain.most > 0;
  }
}

void Speculator::propose(Draft& draft, Chain& chain, Proposal proposal) {
  chain.proposals[chain.proposed++] = proposal;
  chain.chance *= proposal.odds->chance();
  const bool pays = chain.chance * token_seconds_ > check_clock_.row_seconds(rows_);
  const bool ends = std::ranges::find(draft.end_tokens, proposal.token) != draft.end_tokens.end();
  chain.is_open = !ends && rows_ < most_rows_ && (pays || (insists_ && draft.guesses == 0));
  if (!chain.is_open) return;
  draft.tokens[draft.known + draft.guesses++] = proposal.token;
  chain.expected_tokens += chain.chance;
  chain.is_open = draft.guesses < chain.most;
  ++rows_;
}

void Speculator::cancel(Draft& draft, Chain& chain) {
  rows_ -= std::exchange(draft.guesses, 0);
  chain.chance = 1;
  chain.expected_tokens = 0;
}

// In rounds, so that the sequences share the rows.
void Speculator::look_up(std::span<Draft> drafts) {
  const size_t plain_rows = rows_;
  double expected_tokens = 0;
  for (size_t round = 0, open = 1; open > 0; ++round) {
    open = 0;
    expected_tokens = 0;
    for (size_t index = 0; index < drafts.size(); ++index) {
      Chain& chain = chains_[index];
      const Match& match = chain.match;
      // A match that runs into the end of the text repeats itself.
      if (chain.is_open) {
        propose(drafts[index], chain,
                {match.next[round % static_cast<size_t>(match.end - match.next)],
                 &odds_.of_lookup(match.length + round)});
      }
      open += chain.is_open ? 1 : 0;
      expected_tokens += chain.expected_tokens;
    }
  }
  // The first row added may cost more than its share.
  const double added_seconds = check_clock_.seconds(rows_) - check_clock_.seconds(plain_rows);
  if (insists_ || expected_tokens * token_seconds_ > added_seconds) return;
  for (size_t index = 0; index < drafts.size(); ++index) cancel(drafts[index], chains_[index]);
}

void Speculator::choose_drafted(std::span<Draft> drafts) {
  const size_t count = drafts.size();
  const double row_seconds = check_clock_.row_seconds(prompt_rows_ + count);
  const double guess_seconds = row_seconds + draft_clock_.seconds(count) / as_number(count);
  const bool is_trial = insists_ || passes_since_draft_ >= kPassesBetweenTrials;
  double draft_gain = 0;
  double chance = 1;
  for (size_t rows = prompt_rows_ + count; rows < most_rows_; rows += count) {
    chance *= odds_.of_any_draft().chance();
    draft_gain += std::max(chance * token_seconds_ - guess_seconds, 0.0);
  }
  if (draft_gain == 0 && !is_trial) return;
  for (size_t index = 0; index < count; ++index) {
    Draft& draft = drafts[index];
    Chain& chain = chains_[index];
    if (chain.most == 0 ||
        chain.expected_tokens * token_seconds_ - as_number(draft.guesses) * row_seconds > draft_gain)
      continue;
    const size_t unread_tokens = drafter_->rewind_to_known(draft);
    // Reading a long prompt is not worth it for a short answer.
    const double reading_seconds = as_number(unread_tokens) * draft_clock_.row_seconds(kFewestPassRows);
    if (reading_seconds > as_number(draft.tokens.size() - draft.known) * token_seconds_) continue;
    cancel(draft, chain);
    chain.proposed = 0;
    chain.is_drafted = chain.is_open = true;
  }
}

bool Speculator::draft_once(std::span<Draft> drafts) {
  const double row_seconds = check_clock_.row_seconds(rows_);
  const bool is_trial = insists_ || passes_since_draft_ >= kPassesBetweenTrials;
  bool must_run = false;
  double gain = 0;
  stepping_.clear();
  for (size_t index = 0; index < drafts.size() && rows_ + stepping_.size() < most_rows_; ++index) {
    Chain& chain = chains_[index];
    if (!chain.is_open) continue;
    const double own_gain = chain.chance * odds_.of_any_draft().chance() * token_seconds_ - row_seconds;
    const bool is_owed = is_trial && chain.proposed == 0;
    chain.is_open = own_gain > 0 || is_owed;
    if (!chain.is_open) continue;
    stepping_.push_back(index);
    gain += own_gain;
    must_run = must_run || is_owed;
  }
  if (stepping_.empty() || (!must_run && gain <= draft_clock_.seconds(stepping_.size()))) return false;

  steps_.clear();
  size_t rows = 0;
  std::erase_if(stepping_, [&](size_t index) {
    const Draft& draft = drafts[index];
    const std::optional<Step> step = drafter_->step_for(draft, draft.known + draft.guesses);
    chains_[index].is_open = step.has_value();
    if (step) rows += steps_.emplace_back(*step).tokens.size();
    return !step;
  });
  if (steps_.empty()) return false;
  const Stopwatch stopwatch;
  const PassId pass = drafter_->run(steps_);
  for (size_t row = 0; row < stepping_.size(); ++row) {
    Draft& draft = drafts[stepping_[row]];
    Chain& chain = chains_[stepping_[row]];
    const Result guess = drafter_->result(pass, row,
                                          {.kind = Query::Kind::guess,
                                           .history = draft.tokens.first(draft.known + draft.guesses),
                                           .sampling = *draft.sampling,
                                           .steering = draft.steering,
                                           .token_limit = runner_.model().vocabulary_size});
    chain.is_open = false;
    if (guess.is_finite) propose(draft, chain, {guess.choice.token, &odds_.of_draft(guess.lead)});
  }
  if (is_timed_) draft_clock_.record(rows, stopwatch.seconds());
  draft_seconds_ += draft_clock_.seconds(rows);
  return true;
}

void Speculator::learn(const Draft& draft, const Chain& chain) {
  const std::span<const TokenId> made = draft.tokens.subspan(draft.known, draft.made);
  for (size_t index = 0; index < std::min(chain.proposed, made.size()); ++index) {
    const bool was_right = chain.proposals[index].token == made[index];
    chain.proposals[index].odds->count(was_right);
    if (chain.is_drafted) odds_.of_any_draft().count(was_right);
  }
  if (chain.is_drafted && chain.match.length > 0)
    odds_.of_lookup(chain.match.length).count(*chain.match.next == made[0]);
}

void Speculator::settle(std::span<const Draft> drafts) {
  if (is_timed_) check_clock_.record(rows_, check_time_.seconds());
  size_t made = 0;
  for (size_t index = 0; index < drafts.size(); ++index) {
    const Draft& draft = drafts[index];
    if (draft.guesses > 0) draft.sequence->roll_back_to(draft.known + draft.made - 1);
    if (draft.made == 0) continue;
    learn(draft, chains_[index]);
    made += draft.made;
    counts_.guessed += draft.guesses;
    counts_.accepted += draft.made - 1;
  }
  if (prompt_rows_ > 0) return;
  plain_seconds_ = plain_seconds_ * kFading +
                   as_number(made) * check_clock_.seconds(drafts.size()) / as_number(drafts.size());
  spent_seconds_ = spent_seconds_ * kFading + check_clock_.seconds(rows_) + draft_seconds_;
}

void Speculator::forget(const Sequence& sequence) {
  if (drafter_) drafter_->forget(sequence);
}

}  // namespace snug
