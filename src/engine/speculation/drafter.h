#pragma once

#include <deque>
#include <vector>

#include "engine/runner.h"
#include "engine/speculation/draft.h"

namespace snug {

// Runs a draft: the model's own copy, on the true sequences' state, or another model, with sequences of its
// own. Borrows the runner. Only the constructor allocates.
class Drafter {
 public:
  Drafter(Runner& runner, Part part);

  [[nodiscard]] bool is_copy() const { return part_ == Part::draft; }

  // Forgets the guesses that proved wrong. Returns how many known tokens it must read before it can guess.
  size_t rewind_to_known(const Draft& draft);
  // Its part of the next pass, which gives logits for the token after `length`. Empty if it cannot go on. May
  // run passes to catch up, and throw.
  std::optional<Step> step_for(const Draft& draft, size_t length);
  // Whether that step can be given before its token is known, with Step::chosen_by.
  [[nodiscard]] bool can_run_ahead(size_t length) const {
    return runner_.can_run_ahead(part_) && length - 1 != runner_.short_tokens();
  }
  // Says what the token of such a step was.
  void name_last_token(const Draft& draft, TokenId token) { sequence_of(draft).correct_last_token(token); }
  PassId run(std::span<const Step> steps, std::span<const Query> queries) {
    return runner_.forward(steps, queries, part_);
  }
  Result result(PassId pass, size_t row, const Query& query) { return runner_.result(pass, row, query); }
  // Leaves the true sequence as it was before the draft, but for its room.
  void withdraw(const Draft& draft) const;
  // The true sequence has ended, or starts on another encoder's prompt.
  void forget(const Sequence& sequence);

 private:
  Sequence& own_sequence(const Sequence* owner);
  void pass_replayed_tokens(const Draft& draft);
  Sequence& sequence_of(const Draft& draft) {
    return is_copy() ? *draft.sequence : own_sequence(draft.sequence);
  }

  Runner& runner_;
  Part part_;
  std::deque<Sequence> sequences_;
  std::vector<const Sequence*> owners_;  // Of each, or null.
};

}  // namespace snug
