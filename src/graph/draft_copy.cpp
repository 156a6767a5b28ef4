#include "graph/draft_copy.h"

#include <numeric>
#include <set>

namespace snug {

std::vector<WeightId> copyable_matrices(const ModelDescription& model) {
  std::set<WeightId> ids;
  for (const Graph& stage : model.stages) {
    for (const Operation& operation : stage.operations()) {
      if (const auto* const linear = std::get_if<Linear>(&operation.action)) ids.insert(linear->weight);
    }
  }
  return {ids.begin(), ids.end()};
}

bool can_copy_as(const Weight& matrix, const Encoding& encoding) {
  return matrix.stored_encoding().bits >= 16 && matrix.inputs % encoding.block_inputs() == 0 &&
         encoding.bits < matrix.encoding->bits;
}

// Act-order inputs lie in an order of their own.
bool can_requantise_as(const Weight& matrix, const Encoding& encoding) {
  return matrix.inputs % encoding.block_inputs() == 0 && encoding.bits < matrix.encoding->bits &&
         !(matrix.groups && matrix.groups->said_reordered);
}

bool is_requantised(const Weight& copy) {
  return copy.narrowed_from != nullptr && copy.narrowed_from->bits < 16;
}

ModelDescription with_draft_copy(ModelDescription model, std::span<const MatrixCopy> copies) {
  std::vector<WeightId> in_draft(model.weights.size());
  std::iota(in_draft.begin(), in_draft.end(), 0);
  model.weights.reserve(model.weights.size() + copies.size());
  for (const auto& [original, encoding] : copies) {
    Weight copy = model.weights[original];
    if (encoding != copy.encoding) {
      copy.narrowed_from = &copy.stored_encoding();
      copy.groups.reset();
    }
    copy.encoding = encoding;
    copy.is_copy = true;
    in_draft[original] = static_cast<WeightId>(model.weights.size());
    model.weights.push_back(std::move(copy));
  }
  for (const Graph& stage : model.stages) {
    Graph& draft = model.draft_stages.emplace_back(stage.input().width);
    for (Operation operation : stage.operations()) {
      if (auto* const linear = std::get_if<Linear>(&operation.action))
        linear->weight = in_draft[linear->weight];
      draft.append(operation.action, std::move(operation.inputs), operation.output.width);
    }
  }
  return model;
}

ModelDescription with_top_bytes_draft(ModelDescription model) {
  model.drafts_from_top_bytes = true;
  return with_draft_copy(std::move(model), {});
}

std::vector<DraftMatrix> matrices_of_draft(const ModelDescription& model) {
  std::vector<DraftMatrix> matrices;
  for (size_t stage = 0; stage < model.draft_stages.size(); ++stage) {
    const std::vector<Operation>& operations = model.stages[stage].operations();
    for (size_t step = 0; step < operations.size(); ++step) {
      if (const auto* const linear = std::get_if<Linear>(&operations[step].action))
        matrices.push_back(
            {linear->weight, std::get<Linear>(model.draft_stages[stage].operations()[step].action).weight});
    }
  }
  return matrices;
}

}  // namespace snug
