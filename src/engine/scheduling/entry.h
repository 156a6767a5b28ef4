#pragma once

#include <array>
#include <memory>
#include <span>

#include "engine/scheduling/beam_search.h"
#include "engine/speculation/draft.h"

namespace snug {

// A job's part of a pass that is under way.
struct Share {
  size_t rows = 0;  // Guesses aside.
  size_t end = 0;   // The tokens that its sequence has seen after it.
  size_t first_logit_row = 0;
  size_t logit_rows = 0;
  bool is_ahead = false;  // Its token is the one that the pass before chooses.
};

// What a job needs in order to run, beside pages. The concurrency is how many there are.
struct Slot {
  Slot(std::span<PagePool> pools, uint32_t most_tokens, uint32_t short_tokens, uint32_t vocabulary_size)
      : sequence(pools, most_tokens, short_tokens), history(most_tokens, vocabulary_size) {}

  Sequence sequence;
  History history;
  std::array<Share, kMostPassesUnderWay> shares;
};

// A job as the scheduler keeps it.
struct Entry {
  // What one request's jobs share.
  struct Party {
    size_t slots = 0;
    uint64_t turn = 0;              // When it came, or when one of its jobs last ended.
    bool has_lacked_pages = false;  // Then a slot may be of no use to it.
  };

  // What one search's beams share.
  struct Search {
    explicit Search(std::span<const std::shared_ptr<Job>> jobs) : beams(jobs) {}

    BeamSearch beams;
    size_t slots = 0;
  };

  std::shared_ptr<Job> job;
  std::shared_ptr<Party> party;
  std::shared_ptr<Search> search;  // Null unless it is a beam.
  size_t beam = 0;
  size_t scored_end = 0;  // The first position of the prompt that has no log-probability yet.
  bool has_started = false;
  const Job* awaited = nullptr;  // The last whose prefix it waited for. Only compared.
  uint32_t awaited_count = 0;

  // While it runs.
  Slot* slot = nullptr;
  bool needs_encoding = false;
  size_t rows = 0;  // In the pass being made up, guesses aside.
  Draft* draft = nullptr;

  [[nodiscard]] Sequence& sequence() const { return slot->sequence; }
  // By the scheduler's count of passes.
  [[nodiscard]] Share& share_in(uint64_t pass) const { return slot->shares[pass % kMostPassesUnderWay]; }
  [[nodiscard]] std::span<const TokenId> known() const { return job->known(); }
  // A beam that has nothing to do until its search advances.
  [[nodiscard]] bool is_parked() const { return search != nullptr && !search->beams.needs(beam); }
  [[nodiscard]] size_t unseen() const {
    return is_parked() ? 0 : known().size() - sequence().tokens().size();
  }
  // Whether a pass that is under way will give its next token.
  [[nodiscard]] bool awaits_token() const { return !is_parked() && unseen() == 0; }
  // Whether it has only its last token to see, after any accepted guesses that recurrent state must replay.
  [[nodiscard]] bool is_decoding() const {
    return unseen() > 0 && unseen() <= 1 + sequence().tokens_to_replay() && !is_scoring();
  }
  [[nodiscard]] std::span<const TokenId> reusable() const;
  // Takes over what others have computed of those.
  void reuse_pages() const;
  [[nodiscard]] bool is_scoring() const;
  [[nodiscard]] size_t logit_rows() const;
  [[nodiscard]] std::span<const TokenId> encoder_prompt() const;
  // The first with any token at or after a position. Null if there is none.
  [[nodiscard]] const PromptImage* image_from(size_t position) const;
  // Whether its tokens are chosen on the processor, from whole rows of logits.
  [[nodiscard]] bool needs_logits() const;
  // For the token at this position. Leaves a constraint out, which knows only the next token.
  [[nodiscard]] Query query_at(size_t position) const;
  [[nodiscard]] JobRules rules() const;
};

}  // namespace snug
