#pragma once

#include <optional>
#include <vector>

#include "graph/description.h"

namespace snug {

// A multi-token prediction (MTP) layer. From a token and the model's last hidden state before that token, it
// guesses the next one:
//   hidden = output_norm(block(projection(embedding_norm(embedding), hidden_norm(hidden))))
// The model's own head makes logits of that, and a further guess starts from it.
struct MtpLayer {
  // Its operations number its weights from here on. Lower numbers are the model's own.
  WeightId first_weight = 0;
  std::vector<Weight> weights;
  std::optional<Mixture> mixture;
  StateKind state;  // Of the block's attention.

  Lookup embedding{};
  Norm embedding_norm{};
  Norm hidden_norm{};
  Linear projection{};
  Graph block;
  Norm output_norm{};
};

// False too if the model has adapters, which the layer knows nothing of.
bool can_draft_with_mtp(const ModelDescription& model);

// The model with that layer as its draft stages, and with one more stage before its head, which writes the
// layer's keys and values for every true token. Its logits are unchanged.
ModelDescription with_mtp(ModelDescription model);

}  // namespace snug
