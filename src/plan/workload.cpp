#include "plan/workload.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "graph/pass.h"

namespace snug {
namespace {

// Where the pool is cut down, a sequence's recurrent state is reckoned as this many tokens.
constexpr uint32_t kTokensPerRecurrence = 512;

uint64_t whole_pages(const Workload& workload, const ModelDescription& model, const StateKind& kind) {
  if (kind.is_of_tower()) return ceil_div(workload.tokens_of(model, kind), kPageTokens);
  return workload.pool_tokens ? ceil_div(*workload.pool_tokens, kPageTokens)
                              : ceil_div(workload.tokens_of(model, kind), kPageTokens) * workload.concurrency;
}

// Enough whatever the sequences do: a window may start and end within a page, and so may a pass.
uint64_t window_pages(const Workload& workload, const StateKind& kind, uint32_t rows) {
  return (ceil_div(kind.window + kRollBackTokens, kPageTokens) + 2) * workload.concurrency +
         ceil_div(rows, kPageTokens);
}

// One for each sequence, and some for snapshots and for taking guesses back.
uint64_t recurrent_pages(const Workload& workload) {
  const uint32_t sequences =
      std::clamp(workload.pool_tokens.value_or(UINT32_MAX) / kTokensPerRecurrence, 1U, workload.concurrency);
  return sequences + ceil_div(sequences, 4) + std::min(sequences, workload.guessing_sequences);
}

// A tower merges a token's patches in one pass. An image that looks both ways cannot be cut, and other
// sequences go on beside it.
uint32_t rows_for_images(const Workload& workload, const ModelDescription& model) {
  if (!model.vision) return 0;
  const bool is_whole = std::ranges::any_of(model.states, &StateKind::sees_image_ahead);
  return std::max(model.vision->patches_per_token(),
                  is_whole ? workload.image_tokens + workload.concurrency - 1 : 0);
}

}  // namespace

uint32_t page_spacing(const StateKind& kind) { return std::max(kind.group_tokens / kPageTokens, 1U); }

uint32_t Workload::fewest_pass_rows(const ModelDescription& model) const {
  // An encoder looks both ways, so it cannot take a prompt in chunks.
  if (model.has_encoder()) return std::max(encoder_tokens, all_logit_rows());
  const uint64_t most_tokens = uint64_t{context_tokens} * concurrency;
  const uint64_t wanted = pass_rows.value_or(std::min(prompt_tokens, kFewestPassRows));
  return std::max({static_cast<uint32_t>(std::min(wanted, most_tokens)), all_logit_rows(),
                   rows_for_images(*this, model)});
}

uint32_t Workload::pass_rows_within(const ModelDescription& model, uint32_t limit) const {
  if (fixes_pass_rows(model)) return fewest_pass_rows(model);
  const auto rows = static_cast<uint32_t>(ceil_div(prompt_tokens, ceil_div(prompt_tokens, limit)));
  return std::max(rows, fewest_pass_rows(model));
}

uint32_t Workload::tokens_of(const ModelDescription& model, const StateKind& kind) const {
  if (kind.is_of_tower()) return image_tokens * model.vision->patches_per_token();
  if (kind.of_encoder) return encoder_tokens;
  return model.has_encoder() ? decoder_tokens : context_tokens;
}

bool Workload::keeps_only_window(const ModelDescription& model, const StateKind& kind, uint32_t rows) const {
  if (kind.sees_image_behind && image_tokens > kind.window) return false;
  return kind.window > 0 && !kind.of_encoder &&
         window_pages(*this, kind, rows) < whole_pages(*this, model, kind);
}

std::vector<uint32_t> Workload::state_pages(const ModelDescription& model, uint32_t rows) const {
  std::vector<uint32_t> pages;
  bool keeps_every_token = false;
  for (const StateKind& kind : model.states) {
    uint64_t count = whole_pages(*this, model, kind);
    if (kind.is_recurrent()) {
      count = recurrent_pages(*this);
    } else if (keeps_only_window(model, kind, rows)) {
      count = window_pages(*this, kind, rows);
    } else if (page_spacing(kind) > 1) {
      count = ceil_div(count, page_spacing(kind));
    } else if (!kind.is_of_tower()) {
      keeps_every_token = true;
    }
    pages.push_back(static_cast<uint32_t>(count));
  }
  if (!keeps_every_token) pages.push_back(static_cast<uint32_t>(whole_pages(*this, model, {})));
  return pages;
}

}  // namespace snug
