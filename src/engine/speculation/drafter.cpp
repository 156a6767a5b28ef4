#include "engine/speculation/drafter.h"

#include <algorithm>

#include "base/error.h"

namespace snug {

Drafter::Drafter(Runner& runner, Part part)
    : runner_(runner), part_(part), owners_(is_copy() ? 0 : runner.plan().workload.concurrency) {
  while (sequences_.size() < owners_.size())
    sequences_.emplace_back(runner.pools(), runner.plan().context_tokens, runner.short_tokens());
}

Sequence& Drafter::own_sequence(const Sequence* owner) {
  auto place = std::ranges::find(owners_, owner);
  if (place == owners_.end()) place = std::ranges::find(owners_, nullptr);
  SNUG_CHECK(place != owners_.end());
  *place = owner;
  return sequences_[place - owners_.begin()];
}

size_t Drafter::rewind_to_known(const Draft& draft) {
  if (is_copy()) return 0;
  Sequence& own = own_sequence(draft.sequence);
  const std::span<const TokenId> seen = draft.tokens.first(draft.known - 1);
  own.roll_back_to(std::ranges::mismatch(seen, own.tokens()).in1 - seen.begin());
  return seen.size() - own.tokens().size() + (own.tokens().empty() ? draft.encoder_prompt.size() : 0);
}

// A copy needs the recurrent state after them. A prediction layer needs only their keys, which are still
// there.
void Drafter::pass_replayed_tokens(const Draft& draft) {
  Sequence& sequence = *draft.sequence;
  const ModelPlan& plan = runner_.plan();
  while (sequence.tokens().size() + 1 < draft.known) {
    const std::span<const TokenId> rest =
        draft.tokens.first(draft.known - 1).subspan(sequence.tokens().size());
    if (runner_.model().drafts_with_mtp) return sequence.append(rest);
    const uint32_t rows = std::min({static_cast<uint32_t>(rest.size()), plan.logit_rows, plan.pass_rows});
    const Step step{&sequence, rest.first(rows), rows};
    runner_.forward({&step, 1}, {}, part_);
  }
}

std::optional<Step> Drafter::step_for(const Draft& draft, size_t length) {
  Sequence& sequence = sequence_of(draft);
  if (!is_copy()) sequence.aim_at(length);
  const auto unseen = [&] { return draft.tokens.first(length).subspan(sequence.tokens().size()); };
  // Two vocabularies may differ in their last few entries.
  const auto are_readable = [&](std::span<const TokenId> tokens) {
    return std::ranges::max(tokens) < runner_.model().vocabulary_size;
  };
  if (!are_readable(unseen())) return std::nullopt;
  if (runner_.model().has_encoder() && sequence.tokens().empty() && !is_copy()) {
    if (!are_readable(draft.encoder_prompt) || !sequence.restart_for_encoder(draft.encoder_prompt.size()))
      return std::nullopt;
    const Step whole{&sequence, draft.encoder_prompt};
    runner_.encode({&whole, 1});
  }
  if (!sequence.make_room(unseen().size())) return std::nullopt;
  if (length == draft.known && !sequence.keep_state_at(is_copy() ? sequence.tokens().size() : length))
    return std::nullopt;
  if (is_copy()) pass_replayed_tokens(draft);
  const size_t pass_rows = runner_.plan().pass_rows;
  while (unseen().size() > pass_rows / runner_.plan().workload.concurrency) {
    const Step chunk{&sequence, unseen().first(std::min(unseen().size() - 1, pass_rows))};
    runner_.forward({&chunk, 1});
  }
  return Step{&sequence, unseen(), 1};
}

void Drafter::withdraw(const Draft& draft) const {
  // One that has tokens to replay, and was not drafted for, is still behind.
  if (is_copy() && draft.sequence->tokens().size() + 1 >= draft.known)
    draft.sequence->roll_back_to(draft.known - 1);
}

void Drafter::forget(const Sequence& sequence) {
  const auto place = std::ranges::find(owners_, &sequence);
  if (place == owners_.end()) return;
  *place = nullptr;
  sequences_[place - owners_.begin()].clear();
}

}  // namespace snug
