// What state and passes take on a GPU.

#include <algorithm>

#include "backend/vulkan/costs/costs.h"
#include "graph/adapters.h"
#include "graph/distinct_weights.h"
#include "graph/pass.h"
#include "graph/scratch_layout.h"

namespace snug::ggml_costs {
namespace {

constexpr uint64_t kUsualStagingBytes = 4 * kMiB;
// Up to this many rows, ggml multiplies by a matrix as it is.
constexpr uint32_t kMostVectorRows = 8;

// Those that the CUDA and the Vulkan kernels both have.
bool has_flash_kernel(const StateKind& kind, const Attend& action, uint32_t query_heads) {
  const uint32_t width = kind.head_width;
  if (kind.latent_width > 0)
    return width == 576 && kind.latent_width == 512 && query_heads % 16 == 0 && action.cap == 0;
  return width == 128 || width == 256 || (action.cap == 0 && (width == 64 || width == 80 || width == 96));
}

uint64_t rows_in_stage(const ModelDescription& model, const Pass& pass, size_t index) {
  if (index >= model.first_draft_stage()) return pass.sequences;
  if (model.vision && index < model.encoder_stages.size()) return model.vision->chunk_rows(index, pass.rows);
  return model.is_head(index) ? pass.logit_rows : pass.rows;
}

// The most that cost(action, operation, rows) gives for any operation.
template <typename Cost>
uint64_t most_of(const ModelDescription& model, const Pass& pass, const Cost& cost) {
  uint64_t most = 0;
  for (size_t index = 0; index < model.stage_count(); ++index) {
    const uint64_t rows = rows_in_stage(model, pass, index);
    for (const Operation& operation : model.stage(index).operations()) {
      const auto cost_of = [&](const auto& action) { return cost(action, operation, rows); };
      most = std::max(most, std::visit(cost_of, operation.action));
    }
  }
  return most;
}

// The room that each operation takes while it runs.
struct Temporaries {
  const ModelDescription& model;
  const std::vector<Cells>& cells;
  const Pass& pass;

  uint64_t operator()(const auto& /*action*/, const Operation& /*operation*/, uint64_t /*rows*/) const {
    return 0;
  }

  uint64_t operator()(const Linear& action, const Operation& /*operation*/, uint64_t rows) const {
    const Weight& matrix = model.weights[action.weight];
    const uint64_t x_bytes = float_bytes(rows, matrix.inputs);
    const uint64_t levelling = model.activations_exceed_f16 ? x_bytes + float_bytes(rows, 1) : 0;
    const uint64_t permuting = may_be_permuted(matrix, form_of(matrix, pass.trust)) ? 2 * x_bytes : 0;
    const uint64_t streaming =
        pass.streams ? float_bytes(rows, matrix.outputs) + (matrix.input_major ? x_bytes : 0) : 0;
    return levelling + std::max(permuting, streaming);
  }

  uint64_t operator()(const LinearByHead& /*action*/, const Operation& operation, uint64_t rows) const {
    return float_bytes(rows, operation.inputs[0].width) + float_bytes(rows, operation.output.width);
  }

  uint64_t operator()(const MixtureOfExperts& action, const Operation& operation, uint64_t rows) const {
    if (!pass.has_experts) return 0;
    const Mixture& mixture = model.mixtures[action.mixture];
    const uint64_t choices = rows * mixture.routing.chosen;
    const uint64_t inner_arrays = mixture.is_fused() ? 4 : 2;
    return 2 * float_bytes(choices, 1) + inner_arrays * float_bytes(choices, mixture.inner_width) +
           float_bytes(choices, operation.output.width);
  }

  uint64_t operator()(const Adapt& action, const Operation& operation, uint64_t rows) const {
    if (action.layer->highest_rank == 0 || !suits_gpus(operation.action)) return 0;
    const uint64_t x_bytes = float_bytes(rows, operation.inputs[1].width);
    return x_bytes + (model.activations_exceed_f16 ? x_bytes + float_bytes(rows, 1) : 0) +
           float_bytes(rows, action.layer->highest_rank) + float_bytes(rows, operation.output.width);
  }

  uint64_t operator()(const Gate& /*action*/, const Operation& operation, uint64_t rows) const {
    return float_bytes(rows, operation.inputs[1].width);
  }

  uint64_t operator()(const ReadFeatures& action, const Operation& operation, uint64_t rows) const {
    return action.adds ? float_bytes(rows, operation.output.width) : 0;
  }

  uint64_t operator()(const Attend& action, const Operation& operation, uint64_t rows) const {
    const Cells& held = cells[action.state.kind];
    if (held.flash_attention) return 0;
    const uint64_t width = operation.inputs[0].width;
    const uint64_t queries = std::min<uint64_t>(rows, kScoreRows);
    const uint64_t score_bytes =
        float_bytes(queries * (width / model.states[action.state.kind].head_width), held.count);
    return held.array_bytes + float_bytes(queries, width) + (held.has_bias_table ? 2 : 1) * score_bytes;
  }

  uint64_t operator()(const Convolve& action, const Operation& operation, uint64_t rows) const {
    const uint64_t kept_rows = std::min<uint64_t>(rows, pass.sequences) * (action.taps - 1);
    return 3 * float_bytes(rows + kept_rows, operation.output.width);
  }

  uint64_t operator()(const DeltaRule& action, const Operation& operation, uint64_t rows) const {
    const uint64_t heads = operation.inputs[1].width;
    const uint64_t width = operation.output.width;
    return 5 * float_bytes(rows, heads * action.key_width) + 4 * float_bytes(rows, heads) +
           float_bytes(rows, width) + float_bytes(rows + action.key_width, width) + float_bytes(1, width);
  }
};

// What ggml's matrix products allocate.
struct ProductPool {
  const ModelDescription& model;
  const Pass& pass;
  GpuApi api;

  [[nodiscard]] uint64_t for_matrix(const Weight& matrix, uint64_t rows) const {
    const uint64_t bytes = float_bytes(rows, matrix.inputs + matrix.outputs);
    if (api != GpuApi::cuda || rows <= kMostVectorRows) return bytes;
    // cuBLAS gets a whole converted copy: of blocks on older GPUs, and of f16 that must be summed in f32.
    const Form form = form_of(matrix, pass.trust);
    const bool is_widened = model.activations_exceed_f16 && form != &kF32 && form != &kBf16;
    if (!is_widened && !is_blocks(form)) return bytes;
    return bytes + matrix_bytes(is_widened ? &kF32 : &kF16, matrix.outputs, matrix.inputs);
  }

  uint64_t operator()(const auto& /*action*/, const Operation& /*operation*/, uint64_t /*rows*/) const {
    return 0;
  }

  uint64_t operator()(const Linear& action, const Operation& /*operation*/, uint64_t rows) const {
    return for_matrix(model.weights[action.weight], rows);
  }

  // Vulkan may narrow a matrix of f32.
  uint64_t operator()(const Adapt& action, const Operation& operation, uint64_t rows) const {
    const uint32_t rank = action.layer->highest_rank;
    if (rank == 0 || !suits_gpus(operation.action)) return 0;
    return float_bytes(rows + rank, operation.inputs[1].width + rank + operation.output.width);
  }

  uint64_t operator()(const LinearByHead& action, const Operation& operation, uint64_t rows) const {
    return float_bytes(rows, operation.inputs[0].width + operation.output.width) +
           (api == GpuApi::vulkan ? by_head_bytes(model.weights[action.weight], action) : 0);
  }

  uint64_t operator()(const MixtureOfExperts& action, const Operation& /*operation*/, uint64_t rows) const {
    if (!pass.has_experts) return 0;
    const Mixture& mixture = model.mixtures[action.mixture];
    const uint64_t choices = rows * mixture.routing.chosen;
    uint64_t most = 0;
    for (const auto member : kExpertMatrices) {
      const Weight& matrix = model.weights[mixture.experts[0].*member];
      // CUDA sorts the rows by expert. Vulkan may narrow a whole stack of f32.
      uint64_t bytes = for_matrix(matrix, choices) + float_bytes(1, mixture.experts.size() + 3 * choices);
      if (api == GpuApi::cuda) bytes += float_bytes(choices, matrix.inputs + matrix.outputs);
      if (api == GpuApi::vulkan && form_of(matrix, pass.trust) == &kF32)
        bytes += matrix_bytes(&kF16, mixture.experts.size() * matrix.outputs, matrix.inputs);
      most = std::max(most, bytes);
    }
    return most;
  }
};

}  // namespace

std::vector<Cells> lay_out_cells(const ModelDescription& model, const Workload& workload, uint32_t rows) {
  const Encoding& usual = model.state_encoding();
  const bool wants_q8 = model.cache_type() == CacheType::q8;
  std::vector<Cells> all(model.states.size(), {.flash_attention = true});
  for_each_action<Attend>(model, [&](const Attend& action, const Operation& operation) {
    const StateKind& kind = model.states[action.state.kind];
    Cells& cells = all[action.state.kind];
    if (action.position_bias && model.position_biases[*action.position_bias].table)
      cells.has_bias_table = true;
    if (cells.has_bias_table || !has_flash_kernel(kind, action, operation.inputs[0].width / kind.head_width))
      cells.flash_attention = false;
  });
  const std::vector<uint32_t> pages = workload.state_pages(model, rows);
  for (size_t index = 0; index < all.size(); ++index) {
    const StateKind& kind = model.states[index];
    Cells& cells = all[index];
    if (kind.is_recurrent()) {
      const uint64_t page_bytes = float_bytes(1, kind.recurrent_floats);
      cells = {
          .array_count = 1, .array_bytes = pages[index] * page_bytes, .recurrent_page_bytes = page_bytes};
      continue;
    }
    // Only the flash kernels read blocks, and they are not known to read values that are a part of such keys.
    const bool takes_blocks = cells.flash_attention && !kind.is_of_tower() && kind.latent_width == 0 &&
                              kind.head_width % kBlockInputs == 0;
    cells.form = wants_q8 && takes_blocks ? &kQ80 : &usual;
    cells.flash_attention = cells.flash_attention && cells.form != &kF32;
    cells.array_count = kind.latent_width > 0 ? 1 : 2;
    // ggml numbers rows with 31 bits. So many are beyond any GPU, and are only there to be refused.
    cells.count = static_cast<uint32_t>(
        std::min(round_up(uint64_t{pages[index]} * kPageTokens, cells.unit()), uint64_t{1} << 31));
    cells.array_bytes = aligned(cells.form->bytes_for(uint64_t{cells.count} * kind.heads * kind.head_width));
    cells.patch_bytes = float_bytes(cells.count, kind.patch_floats);
  }
  return all;
}

Scratch scratch_for(const ModelDescription& model, const std::vector<Cells>& cells, const Pass& pass) {
  Scratch scratch{.temporary_bytes = most_of(model, pass, Temporaries{model, cells, pass})};
  for (size_t index = 0; index < model.stage_count(); ++index) {
    const Graph& stage = model.stage(index);
    const ScratchLayout layout = lay_out_scratch(stage);
    scratch.value_bytes = std::max(
        scratch.value_bytes, float_bytes(row_room(rows_in_stage(model, pass, index)), layout.row_floats));
    // A result that overlaps the next stage's input gets there by way of the temporaries.
    const uint64_t offset = layout.offsets[stage.result().id];
    if (!model.is_head(index) && offset > 0 && offset < stage.result().width)
      scratch.temporary_bytes =
          std::max(scratch.temporary_bytes, float_bytes(pass.rows, stage.result().width));
  }

  scratch.input_bytes = row_number_lists(model) * aligned(pass.rows * sizeof(int32_t));
  for (const Cells& kind : cells) {
    const uint64_t pairs = uint64_t{pass.rows} * kind.count;
    scratch.input_bytes += aligned(pass.rows * sizeof(int64_t)) + aligned(kind.mask_bytes(pass.rows)) +
                           (kind.has_bias_table ? aligned(pairs * sizeof(int32_t)) : 0) +
                           kind.recurrent_page_bytes;
  }
  for (const Rope& rope : model.ropes)
    scratch.input_bytes += float_bytes(1, rope.frequencies.size()) +
                           float_bytes(1, rope.long_frequencies.size()) +
                           kAxes * float_bytes(1, rope.axes.size());
  for (const PositionBias& bias : model.position_biases) {
    if (bias.table) scratch.input_bytes += weight_bytes(model.weights[*bias.table], pass.trust);
  }
  return scratch;
}

uint64_t pool_bytes(const ModelDescription& model, const std::vector<Cells>& cells, const Pass& pass,
                    GpuApi api, GpuKind gpu_kind) {
  uint64_t attention_bytes = 0;
  for_each_action<Attend>(model, [&](const Attend& action, const Operation& operation) {
    const StateKind& kind = model.states[action.state.kind];
    const Cells& held = cells[action.state.kind];
    uint64_t bytes = Temporaries{model, cells, pass}(action, operation, pass.rows);
    if (held.flash_attention) {
      // It keeps idle cores busy by splitting the cells, and holds a result for each part.
      const uint64_t busy_rows = 2 * 32 * (gpu_kind == GpuKind::software ? 16 : 160);
      bytes = std::min(float_bytes(pass.rows, operation.output.width) * (held.count / 16),
                       float_bytes(busy_rows, kind.head_width + 2));
    }
    // For a prompt, CUDA widens a layer's blocks.
    if (api == GpuApi::cuda && is_blocks(held.form))
      bytes += 2 * matrix_bytes(&kF16, held.count, uint64_t{kind.heads} * kind.head_width);
    attention_bytes = std::max(attention_bytes, bytes);
  });
  return most_of(model, pass, ProductPool{model, pass, api}) + attention_bytes;
}

uint64_t staging_bytes(const ModelDescription& model, const std::vector<Cells>& cells, uint32_t rows) {
  uint64_t least_bytes = rows * sizeof(int64_t);
  uint64_t useful_bytes = 0;
  for (const Cells& kind : cells) least_bytes = std::max(least_bytes, kind.count * sizeof(int32_t));
  for_each_action<Join>(model, [&](const Join& /*action*/, const Operation& operation) {
    least_bytes = std::max(least_bytes, float_bytes(1, operation.output.width));
  });
  for_each_action<LinearByHead>(model, [&](LinearByHead action, const Operation& operation) {
    action.heads = 1;
    least_bytes = std::max({least_bytes, float_bytes(1, operation.output.width),
                            by_head_bytes(model.weights[action.weight], action)});
  });
  // A row's scores, and the choice that is made from them.
  for (const Mixture& mixture : model.mixtures)
    least_bytes = std::max(least_bytes, float_bytes(3, mixture.experts.size()));
  // Experts go to a GPU only if they are alike.
  for (WeightId id = 0; id < model.weights.size(); id = next_past_experts(model, id)) {
    const Weight& weight = model.weights[id];
    if (weight.role == WeightRole::companion || (weight.adapter && weight.inputs == 1)) continue;
    least_bytes = std::max(least_bytes, float_bytes(1, std::max(weight.inputs, weight.outputs)));
    if (weight.role == WeightRole::vector) continue;
    least_bytes = std::max(least_bytes, smallest_upload_bytes(weight, form_of(weight, Trust::nothing)));
    useful_bytes = std::max(useful_bytes, weight_bytes(weight, Trust::nothing));
  }
  return round_up(std::max(least_bytes, std::min(useful_bytes, kUsualStagingBytes)), 4 * kKiB);
}

}  // namespace snug::ggml_costs
