#include "engine/speculator.h"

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

Speculator::Speculator(Runner& runner, Sampler& sampler, const Settings& settings)
    : runner_(runner),
      sampler_(sampler),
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

void Speculator::guess(std::span<Prospect> prospects, size_t prompt_rows, size_t spare_rows) {
  prompt_rows_ = prompt_rows;
  rows_ = prompt_rows + prospects.size();
  most_rows_ = rows_ + spare_rows;
  draft_seconds_ = 0;
  const double first_speed_up = drafter_ ? kFirstDraftSpeedUp : 1;
  token_seconds_ = check_clock_.seconds(prospects.size()) / as_number(prospects.size()) /
                   (spent_seconds_ > 0 ? std::max(plain_seconds_ / spent_seconds_, 1.0) : first_speed_up);
  begin_chains(prospects);
  look_up(prospects);
  if (drafter_) {
    choose_drafted(prospects);
    try {
      while (draft_once(prospects)) passes_since_draft_ = 0;
    } catch (const Error&) {
      // If the disk has failed, the true pass will say so.
      passes_since_draft_ = 0;
    }
    ++passes_since_draft_;
    for (const Prospect& prospect : prospects) drafter_->withdraw(prospect);
    for (const Prospect& prospect : prospects) SNUG_CHECK(prospect.sequence->make_room(1));
  }
  for (Prospect& prospect : prospects) {
    for (; !prospect.sequence->make_room(1 + prospect.guesses); --prospect.guesses) --rows_;
  }
  check_time_ = {};
}

void Speculator::begin_chains(std::span<const Prospect> prospects) {
  for (size_t index = 0; index < prospects.size(); ++index) {
    const Prospect& prospect = prospects[index];
    // The pass gives one token more than it has guesses. A long sequence's state is computed otherwise.
    const size_t short_tokens = runner_.short_tokens();
    const size_t longest =
        std::min(prospect.tokens.size() - 1, prospect.known > short_tokens ? SIZE_MAX : short_tokens);
    Chain& chain = chains_[index];
    chain = {.match = find_match(prospect.tokens.first(prospect.known), prospect.encoder_prompt),
             .most = std::min<size_t>(longest - prospect.known, kMostGuesses)};
    chain.is_open = chain.match.length > 0 && chain.most > 0;
  }
}

void Speculator::propose(Prospect& prospect, Chain& chain, Proposal proposal) {
  chain.proposals[chain.proposed++] = proposal;
  chain.chance *= proposal.odds->chance();
  const bool pays = chain.chance * token_seconds_ > check_clock_.row_seconds(rows_);
  const bool ends = std::ranges::find(prospect.end_tokens, proposal.token) != prospect.end_tokens.end();
  chain.is_open = !ends && rows_ < most_rows_ && (pays || (insists_ && prospect.guesses == 0));
  if (!chain.is_open) return;
  prospect.tokens[prospect.known + prospect.guesses++] = proposal.token;
  chain.expected_tokens += chain.chance;
  chain.is_open = prospect.guesses < chain.most;
  ++rows_;
}

void Speculator::cancel(Prospect& prospect, Chain& chain) {
  rows_ -= std::exchange(prospect.guesses, 0);
  chain.chance = 1;
  chain.expected_tokens = 0;
}

// In rounds, so that the sequences share the rows.
void Speculator::look_up(std::span<Prospect> prospects) {
  const size_t plain_rows = rows_;
  double expected_tokens = 0;
  for (size_t round = 0, open = 1; open > 0; ++round) {
    open = 0;
    expected_tokens = 0;
    for (size_t index = 0; index < prospects.size(); ++index) {
      Chain& chain = chains_[index];
      const Match& match = chain.match;
      // A match that runs into the end of the text repeats itself.
      if (chain.is_open) {
        propose(prospects[index], chain,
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
  for (size_t index = 0; index < prospects.size(); ++index) cancel(prospects[index], chains_[index]);
}

void Speculator::choose_drafted(std::span<Prospect> prospects) {
  const size_t count = prospects.size();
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
    Prospect& prospect = prospects[index];
    Chain& chain = chains_[index];
    if (chain.most == 0 ||
        chain.expected_tokens * token_seconds_ - as_number(prospect.guesses) * row_seconds > draft_gain)
      continue;
    const size_t unread_tokens = drafter_->rewind_to_known(prospect);
    // Reading a long prompt is not worth it for a short answer.
    const double reading_seconds = as_number(unread_tokens) * draft_clock_.row_seconds(kFewestPassRows);
    if (reading_seconds > as_number(prospect.tokens.size() - prospect.known) * token_seconds_) continue;
    cancel(prospect, chain);
    chain.proposed = 0;
    chain.is_drafted = chain.is_open = true;
  }
}

bool Speculator::draft_once(std::span<Prospect> prospects) {
  const double row_seconds = check_clock_.row_seconds(rows_);
  const bool is_trial = insists_ || passes_since_draft_ >= kPassesBetweenTrials;
  bool must_run = false;
  double gain = 0;
  stepping_.clear();
  for (size_t index = 0; index < prospects.size() && rows_ + stepping_.size() < most_rows_; ++index) {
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
    const Prospect& prospect = prospects[index];
    const std::optional<Step> step = drafter_->step_for(prospect, prospect.known + prospect.guesses);
    chains_[index].is_open = step.has_value();
    if (step) rows += steps_.emplace_back(*step).tokens.size();
    return !step;
  });
  if (steps_.empty()) return false;
  const Stopwatch stopwatch;
  const Logits logits = drafter_->run(steps_);
  for (size_t row = 0; row < stepping_.size(); ++row) {
    Prospect& prospect = prospects[stepping_[row]];
    Chain& chain = chains_[stepping_[row]];
    const std::optional<Guess> guess = sampler_.guess(
        logits.row(row).first(std::min<size_t>(logits.width, runner_.model().vocabulary_size)),
        prospect.tokens.first(prospect.known + prospect.guesses), *prospect.sampling, prospect.steering);
    chain.is_open = false;
    if (guess) propose(prospect, chain, {guess->token, &odds_.of_draft(guess->lead)});
  }
  if (is_timed_) draft_clock_.record(rows, stopwatch.seconds());
  draft_seconds_ += draft_clock_.seconds(rows);
  return true;
}

void Speculator::learn(const Prospect& prospect, const Chain& chain) {
  const std::span<const TokenId> made = prospect.tokens.subspan(prospect.known, prospect.made);
  for (size_t index = 0; index < std::min(chain.proposed, made.size()); ++index) {
    const bool was_right = chain.proposals[index].token == made[index];
    chain.proposals[index].odds->count(was_right);
    if (chain.is_drafted) odds_.of_any_draft().count(was_right);
  }
  if (chain.is_drafted && chain.match.length > 0)
    odds_.of_lookup(chain.match.length).count(*chain.match.next == made[0]);
}

void Speculator::settle(std::span<const Prospect> prospects) {
  if (is_timed_) check_clock_.record(rows_, check_time_.seconds());
  size_t made = 0;
  for (size_t index = 0; index < prospects.size(); ++index) {
    const Prospect& prospect = prospects[index];
    if (prospect.guesses > 0) prospect.sequence->roll_back_to(prospect.known + prospect.made - 1);
    if (prospect.made == 0) continue;
    learn(prospect, chains_[index]);
    made += prospect.made;
    counts_.guessed += prospect.guesses;
    counts_.accepted += prospect.made - 1;
  }
  if (prompt_rows_ > 0) return;
  plain_seconds_ = plain_seconds_ * kFading +
                   as_number(made) * check_clock_.seconds(prospects.size()) / as_number(prospects.size());
  spent_seconds_ = spent_seconds_ * kFading + check_clock_.seconds(rows_) + draft_seconds_;
}

void Speculator::forget(const Sequence& sequence) {
  if (drafter_) drafter_->forget(sequence);
}

}  // namespace snug
