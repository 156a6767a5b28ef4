#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/description.h"

namespace snug {

inline constexpr uint32_t kFewestPassRows = 16;
// Enough to keep a processor busy when the weights are in its memory.
inline constexpr uint32_t kUsualPassRows = 512;

// Where guesses at the next tokens come from. A draft model takes the place of `automatic`.
enum class Speculate { automatic, off, lookup, self };

struct Workload {
  uint32_t context_tokens = 0;  // The longest sequence.
  uint32_t encoder_tokens = 0;  // For a model with an encoder: how many of those may be the prompt's,
  uint32_t decoder_tokens = 0;  // and how many the answer's.
  uint32_t concurrency = 1;
  uint32_t logit_rows = 1;  // The most rows of one sequence that need logits in one pass.
  uint32_t guess_rows = 0;  // Further such rows, which the sequences share for speculation.
  // A typical request. It decides how memory is shared between weights and the prefill chunk.
  uint32_t prompt_tokens = 1;
  uint32_t new_tokens = 1;
  std::optional<uint32_t> pass_rows;  // A chunk size that the user asked for.
  // What each pool holds, at least one sequence. By default, as much as all of them could need.
  std::optional<uint32_t> pool_tokens;
  uint32_t image_tokens = 0;  // For a model with a vision tower: the most that one image has.
  // So many sequences at once can keep a second recurrent state, which they need in order to guess.
  uint32_t guessing_sequences = 0;

  [[nodiscard]] uint32_t all_logit_rows() const { return concurrency * logit_rows + guess_rows; }
  [[nodiscard]] bool fixes_pass_rows(const ModelDescription& model) const {
    return pass_rows || model.has_encoder();
  }
  [[nodiscard]] uint32_t fewest_pass_rows(const ModelDescription& model) const;
  // Rows that cut the typical prompt into equal chunks of at most `limit`, or the fewest if that is more.
  [[nodiscard]] uint32_t pass_rows_within(const ModelDescription& model, uint32_t limit) const;
  // The most tokens that one sequence keeps in a pool of this kind.
  [[nodiscard]] uint32_t tokens_of(const ModelDescription& model, const StateKind& kind) const;
  // False too where that would save nothing, in passes of so many rows.
  [[nodiscard]] bool keeps_only_window(const ModelDescription& model, const StateKind& kind,
                                       uint32_t rows) const;
  // By kind of state, for all the sequences. If no kind keeps every token, a last entry is for a pool with no
  // memory, which lets shared prefixes be found.
  [[nodiscard]] std::vector<uint32_t> state_pages(const ModelDescription& model, uint32_t rows) const;

  bool operator==(const Workload&) const = default;
};

// A sequence needs only one in so many of the kind's pages, since a key stands for all their tokens.
uint32_t page_spacing(const StateKind& kind);

}  // namespace snug
