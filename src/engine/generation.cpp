#include "engine/generation.h"

#include <algorithm>

#include "engine/speculation/speculator.h"

namespace snug {

Generation::Generation(Runner& runner, Sequence& sequence, Sampler& sampler, std::span<const TokenId> prompt,
                       const Sampling& sampling, const Foresight& foresight)
    : runner_(runner),
      sequence_(sequence),
      sampler_(sampler),
      sampling_(sampling),
      foresight_(foresight),
      tokens_(runner.plan().context_tokens + 1),
      prompt_size_(prompt.size()),
      known_(prompt.size()) {
  // The last token always runs, since its logits were not kept.
  const std::span<const TokenId> reusable = prompt.first(prompt.size() - 1);
  const auto common =
      static_cast<size_t>(std::ranges::mismatch(reusable, sequence.tokens()).in1 - reusable.begin());
  sequence.roll_back_to(common);
  sequence.aim_at(prompt.size());
  sequence.keep_state_near(prompt.size());
  std::ranges::copy(prompt, tokens_.begin());
  choices_.reserve(kMostGuesses + 1);
  if (foresight.speculator != nullptr && !foresight.encoder_prompt.empty())
    foresight.speculator->forget(sequence);
}

Choice Generation::next() {
  if (given_ < choices_.size()) return choices_[given_++];
  choices_.clear();
  given_ = 0;
  sequence_.aim_at(known_);
  if (foresight_.speculator != nullptr && sequence_.tokens().size() + 1 == known_ && sequence_.make_room(1)) {
    run_with_guesses();
  } else {
    run_unseen();
  }
  return choices_[given_++];
}

void Generation::choose(std::span<float> logits) {
  choices_.push_back(sampler_.choose(logits, std::span(tokens_).first(known_), sampling_));
  tokens_[known_++] = choices_.back().token;
}

void Generation::run_unseen() {
  Logits logits;
  while (sequence_.tokens().size() < known_) {
    const std::span<const TokenId> unseen =
        std::span(tokens_).first(known_).subspan(sequence_.tokens().size());
    const size_t count = std::min<size_t>(unseen.size(), runner_.plan().pass_rows);
    const Step step{&sequence_, unseen.first(count), count == unseen.size() ? 1U : 0U};
    logits = runner_.forward({&step, 1});
  }
  choose(logits.row(0));
}

void Generation::run_with_guesses() {
  Draft draft{.sequence = &sequence_,
              .tokens = std::span(tokens_).first(prompt_size_ + foresight_.most_new_tokens),
              .known = known_,
              .sampling = &sampling_,
              .end_tokens = foresight_.end_tokens,
              .encoder_prompt = foresight_.encoder_prompt};
  foresight_.speculator->guess({&draft, 1}, 0, runner_.plan().logit_rows - 1);
  const size_t rows = 1 + draft.guesses;
  const Step step{&sequence_, draft.tokens.subspan(known_ - 1, rows), static_cast<uint32_t>(rows)};
  const Logits logits = runner_.forward({&step, 1});
  do {
    choose(logits.row(draft.made++));
  } while (draft.made < rows && choices_.back().token == sequence_.tokens()[known_ - 1]);
  foresight_.speculator->settle({&draft, 1});
}

}  // namespace snug
