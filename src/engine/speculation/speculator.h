#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "base/stopwatch.h"
#include "engine/speculation/allowance.h"
#include "engine/speculation/drafter.h"
#include "engine/speculation/lookup.h"
#include "engine/speculation/odds.h"
#include "engine/speculation/pass_clock.h"
#include "plan/speculation.h"

namespace snug {

struct GuessCounts {
  uint64_t guessed = 0;
  uint64_t accepted = 0;
};

// Guesses the next tokens, so that one pass of the true weights can give several. It only ever adds rows to a
// pass; each token is still chosen from the true logits. A guess is made while the chance that it and all
// before it are right, times what a token usually takes, is more than it costs.
// Borrows the runners. Only the constructor allocates.
class Speculator {
 public:
  struct Settings {
    PassCost check_cost{1, 0};
    Runner* draft_runner = nullptr;  // Another model's, or the first again for its copy.
    PassCost draft_cost{0, 0};
    bool is_timed = true;  // Otherwise the same requests always make the same passes.
    bool insists = false;  // On one guess for each pass, whatever it costs.
    std::function<double()> now_seconds = [stopwatch = Stopwatch()] { return stopwatch.seconds(); };
  };

  Speculator(Runner& runner, const Settings& settings);

  // Gives the drafts at most `spare_rows` guesses in all, and their sequences room for them. The pass has
  // `prompt_rows` besides. Never throws: a draft that fails only guesses less.
  void guess(std::span<Draft> drafts, size_t prompt_rows, size_t spare_rows);
  // Whether a guess is unlikely to be made after this text, even with one more token.
  [[nodiscard]] bool has_no_lead(std::span<const TokenId> known, History& history,
                                 std::span<const TokenId> encoder_prompt) const {
    return !insists_ && (!drafter_ || runner_.last_pass() < rests_until_) &&
           find_match(known, history, encoder_prompt).length < 2;
  }
  // After that pass, with each one's `made` set. Takes back the state of the wrong guesses.
  void settle(std::span<const Draft> drafts);
  // See Drafter.
  void forget(const Sequence& sequence);

  [[nodiscard]] GuessCounts counts() const { return counts_; }

 private:
  struct Proposal {
    TokenId token = 0;
    Odds* odds = nullptr;
  };

  // One draft's guesses. The last proposal may not be worth a row, and is still learnt from.
  struct Chain {
    Match match;
    bool is_drafted = false;
    bool is_open = false;
    size_t most = 0;
    double chance = 1;  // That all its guesses are right.
    double expected_tokens = 0;
    size_t proposed = 0;
    std::array<Proposal, kMostGuesses + 1> proposals;
  };

  // One pass of the draft, with a row for each of some chains.
  struct Round {
    PassId pass = 0;
    std::vector<size_t> drafts;  // In order.
    std::vector<Query> queries;
    size_t rows = 0;
  };

  // What a pass for so many sequences takes without guesses.
  [[nodiscard]] double plain_pass_seconds(size_t sequences) const;
  [[nodiscard]] bool must_time_plain_pass(size_t sequences) const;
  [[nodiscard]] bool is_trial() const;
  // Whether the allowance covers one more pass of the draft.
  [[nodiscard]] bool can_afford_round(size_t rows, size_t sequences) const;
  void begin_chains(std::span<const Draft> drafts);
  // Closes the chain unless the proposal is worth a row.
  void propose(Draft& draft, Chain& chain, Proposal proposal);
  void cancel(Draft& draft, Chain& chain);
  void look_up(std::span<Draft> drafts);
  // Returns whether a draft model must first read a prompt.
  bool choose_drafted(std::span<Draft> drafts);
  void run_draft(std::span<Draft> drafts);
  // These two fill `started_`, and leave it empty if no pass is worth it.
  void choose_round(std::span<Draft> drafts);
  void start_round(std::span<Draft> drafts);
  void read_round(std::span<Draft> drafts);
  void learn(const Draft& draft, const Chain& chain);

  Runner& runner_;
  std::optional<Drafter> drafter_;
  PassClock check_clock_;
  PassClock plain_clock_;  // Of only those passes that have no guesses.
  PassClock draft_clock_;
  std::function<double()> now_seconds_;
  bool is_timed_;
  bool insists_;
  GuessOdds odds_;
  GuessCounts counts_;
  // Fading sums: what the tokens would have taken without guesses, and what they took.
  double plain_seconds_ = 0;
  double spent_seconds_ = 0;
  Allowance allowance_;
  size_t checks_since_plain_ = 0;
  // By the runner's count, which includes the passes that were made without asking for guesses.
  PassId last_counted_ = 0;
  PassId next_trial_ = 0;
  PassId rests_until_ = 0;

  // The pass under way.
  std::vector<Chain> chains_;
  std::vector<Step> steps_;
  Round unread_;
  Round started_;  // After that one, whose guesses it takes on the GPU.
  size_t prompt_rows_ = 0;
  size_t rows_ = 0;
  size_t most_rows_ = 0;
  double token_seconds_ = 0;
  double draft_seconds_ = 0;
  bool times_round_ = false;
  double start_seconds_ = 0;  // Of the draft's oldest unread pass, and then of the check.
};

}  // namespace snug
