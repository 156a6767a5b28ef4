#include <fmt/core.h>

#include "backend/cuda/costs/lowerer.h"
#include "encoding/integers.h"

namespace snug::cuda {
namespace {

using Id = Lowerer::Id;

constexpr uint32_t kMostRows = 65535 * kTileRows;  // A grid has no more blocks.

}  // namespace

Format format_for(const FusedMatrix& matrix, bool has_bf16) { return input_format(matrix.form, has_bf16); }

void lower(Lowerer& lowerer, const Lookup& action) {
  lowerer.emit(LookupStep{action, lowerer.define(lowerer.id(), Format::floats)});
}

void lower(Lowerer& lowerer, const Linear& action) {
  ProductStep step{.matrix = lowerer.matrices.by_weight[action.weight]};
  step.reads_top_bytes = lowerer.run().part == Part::draft && lowerer.model.drafts_from_top_bytes;
  const FusedMatrix& matrix = lowerer.matrices.all[step.matrix];
  step.x = lowerer.use(lowerer.staged(lowerer.input(0), format_for(matrix, lowerer.has_bf16)));
  if (matrix.may_sort) step.sorted_x = lowerer.new_buffer(Format::f16, matrix.inputs);
  Id result = lowerer.id();
  if (matrix.gate_step) {
    result = lowerer.flow().sibling(lowerer.id(), *matrix.gate_step + 1);
    for (const Band& band : matrix.bands)
      lowerer.held(lowerer.flow().sibling(lowerer.id(), band.value)).is_made = true;
    for (const Id input : lowerer.flow().nodes[result].inputs) lowerer.held(input).is_made = true;
  } else if (matrix.bands.size() > 1) {
    step.out = lowerer.new_buffer(Format::floats, matrix.rows);
    for (const Band& band : matrix.bands)
      lowerer.held(lowerer.flow().sibling(lowerer.id(), band.value)) = {
          true, View{step.out, band.outputs, band.first_row, band.outputs, band.outputs}};
    return lowerer.emit(step);
  } else if (const std::optional<Id> reader = lowerer.flow().only_reader(lowerer.id());
             lowerer.action_at<Activate>(reader) != nullptr &&
             lowerer.flow().nodes[*reader].inputs.size() == 1) {
    result = *reader;
  } else {
    step.addend = lowerer.take_addend(result);
  }
  if (const auto* const activate = lowerer.action_at<Activate>(result)) step.activation = *activate;
  step.out = lowerer.define(result, lowerer.piecewise_format(result));
  lowerer.emit(step);
}

std::string why_not_products(const ModelDescription& model) {
  std::set<const Weight*> left_to_processor;
  const auto leave = [&](const auto& /*action*/, const Operation& operation) {
    for (const WeightId id : weights_of(operation.action)) left_to_processor.insert(&model.weights[id]);
  };
  for_each_action<LookupNgrams>(model, leave);
  for_each_action<PatchPositions>(model, leave);
  for (const Weight& weight : model.weights) {
    if (left_to_processor.contains(&weight)) continue;
    if (weight.role == WeightRole::vector || weight.role == WeightRole::companion) continue;
    if (!form_of(*weight.encoding) && !coded_form_of(weight) && !holds_integers(*weight.encoding))
      return fmt::format("they do not read weights in {}", weight.encoding->name);
    if (weight.outputs > kMostRows / 3 && weight.outputs > model.vocabulary_size && !weight.adapter)
      return "a matrix has too many rows for them";
  }
  return model.vocabulary_size > kMostRows ? "the vocabulary is too large for them" : "";
}

}  // namespace snug::cuda
