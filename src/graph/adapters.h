#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "graph/description.h"
#include "graph/pass.h"

// What LoRA adapters change in a model. Each row of a pass has one adapter, and sees only its changes.
namespace snug {

// For each of the base model's inputs or outputs, the adapter's. Null unless a converter has reordered them.
using Order = std::shared_ptr<const std::vector<uint32_t>>;

// scale * up (down x). PEFT calls the two matrices A and B.
struct LowRank {
  WeightId down = 0;  // For a table of tokens, a table of single numbers: [rank][token].
  WeightId up = 0;
  uint32_t rank = 0;
  float scale = 1;
  // Stacked experts share `up`, and take turns at its columns.
  uint32_t first_column = 0;
  uint32_t column_step = 1;
};

// One adapter's change to one layer. Its kind of layer says which members count.
struct Change {
  AdapterId adapter = 0;
  uint32_t width = 0;  // Of its outputs. Only a vocabulary's may differ from the layer's.
  std::optional<LowRank> low_rank;
  // Vectors in the base model's order. A norm's are repeated for each head.
  std::optional<WeightId> gains;
  std::optional<WeightId> shifts;
  std::optional<WeightId> replacement;  // Of the whole matrix or table.
  std::optional<WeightId> token_rows;   // Of its rows for `tokens`.
  std::vector<TokenId> tokens;
  Order inputs;
  Order outputs;

  // What a product's gains and shifts are worked out from, while loading. Any may be absent.
  std::optional<WeightId> magnitudes;  // DoRA's: the length that each row of `replacement`, or else of the
                                       // base's matrix, is scaled to once the low-rank product is added.
  std::optional<WeightId> bias;        // In place of the base's.
  std::optional<WeightId> low_rank_bias;
};

struct AdaptedLayer {
  // Only the processor runs any but the first.
  enum class Kind {
    low_rank,  // (y, x) or (y): (y + low_rank(x)) * gains + shifts.
    matrix,    // (y, x): the product by `replacement` and `token_rows`. It widens logits to the vocabulary.
    table,     // (y): the token's row of `replacement` or `token_rows`, plus low_rank.
    by_head,   // (y, x): y plus low_rank, multiplied by head as the base's matrix is.
    mask,      // (logits): those from `width` on are ruled out.
  };

  Kind kind = Kind::low_rank;
  uint32_t index = 0;           // Among the model's layers of the kind low_rank.
  Operation::Action base;       // That made y.
  std::vector<Change> changes;  // In order of adapter.
  uint32_t highest_rank = 0;    // Among those.
  uint32_t most_tokens = 0;

  // Null if the adapter leaves this layer as it is.
  [[nodiscard]] const Change* change_by(AdapterId adapter) const {
    const auto found = std::ranges::lower_bound(changes, adapter, {}, &Change::adapter);
    return found != changes.end() && found->adapter == adapter ? &*found : nullptr;
  }
  // Those that a pass reads.
  [[nodiscard]] std::vector<WeightId> weights() const;
};

// A mixture's experts stay on the processor if they have these.
struct AdaptedExperts {
  enum Projection { gate, up, gate_and_up, down, kProjections };
  struct ExpertChanges {
    AdapterId adapter = 0;
    std::array<std::vector<std::optional<LowRank>>, kProjections> by_expert;  // Each may be empty.
  };

  bool alternates = false;             // Whether the outputs of gate_and_up do. Otherwise they are halves.
  std::vector<ExpertChanges> changes;  // In order of adapter.
  uint32_t highest_rank = 0;
};

// False for an adapter's operation that only the processor has.
inline bool suits_gpus(const Operation::Action& action) {
  const auto* const adapt = std::get_if<Adapt>(&action);
  return adapt == nullptr || adapt->layer->kind == AdaptedLayer::Kind::low_rank;
}

// Calls visit(layer, operation) once for each that the model's true stages have.
template <typename Visit>
void for_each_adapted_layer(const ModelDescription& model, const Visit& visit) {
  for (size_t index = 0; index < model.first_draft_stage() && !model.adapters.empty(); ++index) {
    for (const Operation& operation : model.stage(index).operations()) {
      if (const auto* const adapt = std::get_if<Adapt>(&operation.action)) visit(*adapt->layer, operation);
    }
  }
}

// Calls visit(adapter, first row, count) for each run of rows with one adapter. If `rows` is less than the
// segments have, they are the logit rows.
template <typename Visit>
void for_each_adapter_run(std::span<const Segment> segments, size_t rows, const Visit& visit) {
  size_t tokens = 0;
  for (const Segment& segment : segments) tokens += segment.tokens.size();
  size_t first = 0;
  size_t end = 0;
  for (size_t index = 0; index < segments.size(); ++index) {
    const Segment& segment = segments[index];
    end += rows < tokens ? segment.logit_rows : segment.tokens.size();
    if (end == first || (index + 1 < segments.size() && segments[index + 1].adapter == segment.adapter))
      continue;
    visit(segment.adapter, first, end - first);
    first = end;
  }
}

// What loading holds for a while: one layer's low-rank matrices as floats, and the lengths of its rows.
uint64_t adapter_loading_bytes(const ModelDescription& model);

}  // namespace snug
