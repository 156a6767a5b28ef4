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
  PassId run(std::span<const Step> steps) { return runner_.forward(steps, {}, part_); }
  Result result(PassId pass, size_t row, const Query& query) { return runner_.result(pass, row, query); }
  // Leaves the true sequence as it was before the draft, but for its room.
  void withdraw(const Draft& draft) const;
  // The true sequence has ended, or starts on another encoder's prompt.
  void forget(const Sequence& sequence);

 private:
  Sequence& own_sequence(const Sequence* owner);

  Runner& runner_;
  Part part_;
  std::deque<Sequence> sequences_;
  std::vector<const Sequence*> owners_;  // Of each, or null.
};

}  // namespace snug
