#include "backend/cpu/costs/costs.h"

#include <algorithm>

#include "backend/cpu/costs/adapter_costs.h"
#include "backend/cpu/costs/grouped_product.h"
#include "base/arena.h"
#include "graph/scratch_layout.h"

namespace snug::cpu_costs {

uint64_t steps_for(const Encoding& encoding, uint64_t inputs) {
  if (encoding.blocks == nullptr) return ceil_div(inputs * encoding.bits, 32);
  return ceil_div(encoding.bytes_for(round_up(inputs, encoding.block_inputs())), 4);
}

uint64_t strip_bytes(const Encoding& encoding, uint64_t inputs) {
  return steps_for(encoding, inputs) * kStepBytes;
}

uint64_t resident_bytes(const Weight& weight, uint32_t lines) {
  if (weight.role == WeightRole::vector) return padded_width(weight.inputs) * sizeof(float);
  if (weight.role == WeightRole::companion) return round_up(lines * weight.line_bytes(), kStepBytes);
  const uint32_t outputs = weight.input_major ? weight.outputs : lines;
  const uint32_t inputs = weight.input_major ? lines : weight.inputs;
  return ceil_div(outputs, kStripRows) * strip_bytes(*weight.encoding, inputs);
}

// Tiles must be whole strips, and a table gains no speed. Very short rows would gain no room either.
bool can_pack(const Weight& weight) {
  return weight.role == WeightRole::matrix && weight.encoding == &kBf16 && !weight.input_major &&
         !weight.is_copy && !weight.adapter && weight.inputs % kPackedUnitInputs == 0 &&
         weight.inputs >= 4 * kPackedUnitInputs;
}

uint64_t packed_strip_bytes(uint64_t inputs) {
  return ceil_div(inputs, kPackedRunInputs) * kStepBytes + inputs / kPackedUnitInputs * kPackedUnitBytes;
}

uint64_t block_bytes(const Weight& weight, const Placement& placement, uint32_t lines) {
  if (!placement.is_packed) return resident_bytes(weight, lines);
  return ceil_div(lines, kStripRows) * packed_strip_bytes(weight.inputs);
}

uint64_t held_bytes(const Weight& weight, const Placement& placement, uint32_t lines) {
  constexpr uint64_t kUnitsPerSpill = 32;
  const uint64_t spills =
      placement.is_packed ? ceil_div(weight.inputs, kPackedUnitInputs * kUnitsPerSpill) : 0;
  return block_bytes(weight, placement, lines) + ceil_div(lines, kStripRows) * spills * kStepBytes;
}

uint64_t most_spill_bytes(const Weight& weight, const Placement& placement) {
  return placement.is_packed ? resident_bytes(weight, placement.resident_lines()) / 4 : 0;
}

uint64_t read_bytes(const Weight& weight, const Placement& placement) {
  if (!placement.is_packed) return weight.encoded_bytes(placement.line_count);
  return block_bytes(weight, placement, placement.resident_lines()) +
         weight.encoded_bytes(placement.line_count - placement.resident_lines());
}

// An odd number of cache lines, so that the rows of a block do not compete for the same cache sets.
uint64_t staged_row_bytes(uint32_t inputs) { return (padded_width(inputs) * sizeof(float)) | 64; }

uint64_t Scratch::arena_bytes() const {
  return Arena::block_bytes(value_bytes) + Arena::block_bytes(staging_bytes) +
         Arena::block_bytes(rotation_bytes) + Arena::block_bytes(row_note_bytes) +
         Arena::block_bytes(mixture_bytes);
}

void ScratchModel::add_stage(const ModelDescription& model, const Graph& stage, Scratch& cost) {
  cost.value_bytes = std::max(cost.value_bytes, lay_out_scratch(stage).row_floats * sizeof(float));
  const auto add_adapters = [&](const AdapterRoom& room, uint64_t other_bytes) {
    cost.mixture_bytes = std::max(cost.mixture_bytes, other_bytes + room.bytes());
    cost.staging_bytes = std::max(cost.staging_bytes, staged_row_bytes(room.staged_inputs));
  };
  for (const Operation& operation : stage.operations()) {
    const auto* const by_head = std::get_if<LinearByHead>(&operation.action);
    if (by_head != nullptr && is_grouped_product(*by_head, model.weights[by_head->weight]))
      cost.staging_bytes =
          std::max(cost.staging_bytes, staged_row_bytes(model.weights[by_head->weight].inputs));
    if (const auto* const adapt = std::get_if<Adapt>(&operation.action))
      add_adapters(AdapterRoom(*adapt->layer, operation), 0);
    if (const auto* const experts_of = std::get_if<MixtureOfExperts>(&operation.action)) {
      const Mixture& mixture = model.mixtures[experts_of->mixture];
      const uint64_t inner = mixture.inner_width;
      const uint64_t floats = padded_width(uint64_t{2} * mixture.routing.chosen) +
                              padded_width(operation.output.width) + 2 * padded_width(inner) +
                              (mixture.is_fused() ? padded_width(2 * inner) : 0);
      cost.mixture_bytes = std::max(cost.mixture_bytes, floats * sizeof(float));
      if (mixture.adapted) add_adapters(AdapterRoom(mixture, operation.output.width), floats * sizeof(float));
      cost.staging_bytes = std::max(cost.staging_bytes, staged_row_bytes(mixture.inner_width));
    } else if (!std::holds_alternative<Linear>(operation.action)) {
      continue;
    }
    cost.staging_bytes = std::max(cost.staging_bytes, staged_row_bytes(operation.inputs[0].width));
  }
}

ScratchModel::ScratchModel(const ModelDescription& model) {
  for (size_t index = 0; index < model.encoder_stages.size(); ++index) {
    Scratch own;
    add_stage(model, model.encoder_stages[index], own);
    // See VisionTower::chunk_rows().
    const bool is_merged = model.vision && model.vision->stages[index].has_token_rows;
    const uint32_t rows = is_merged ? model.vision->patches_per_token() : 1;
    per_row_.value_bytes =
        std::max(per_row_.value_bytes, round_up(ceil_div(own.value_bytes, rows), sizeof(float)));
    per_row_.staging_bytes = std::max(per_row_.staging_bytes, ceil_div(own.staging_bytes, rows));
    per_row_.mixture_bytes = std::max(per_row_.mixture_bytes, own.mixture_bytes);
  }
  for (const Graph& stage : model.stages)
    add_stage(model, stage, &stage == &model.stages.back() ? per_logit_row_ : per_row_);
  // All of a draft's rows are logit rows.
  for (const Graph& stage : model.draft_stages) add_stage(model, stage, per_logit_row_);
  for (const Rope& rope : model.ropes) per_row_.rotation_bytes += 2 * rope.frequencies.size() * sizeof(float);
}

Scratch ScratchModel::for_rows(uint32_t rows, uint32_t logit_rows) const {
  return {std::max(per_row_.value_bytes * rows, per_logit_row_.value_bytes * logit_rows),
          std::max(per_row_.staging_bytes * rows, per_logit_row_.staging_bytes * logit_rows),
          per_row_.rotation_bytes * rows, kRowNoteBytes * rows,
          std::max(per_row_.mixture_bytes * rows, per_logit_row_.mixture_bytes * logit_rows)};
}

}  // namespace snug::cpu_costs
