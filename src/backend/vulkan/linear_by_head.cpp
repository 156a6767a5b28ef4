// Products by each head's own rows of a matrix. ggml multiplies only one way round, so a GPU holds the rows
// for each use as that use needs them.

#include <cstring>

#include "backend/cpu/weight_reader.h"
#include "backend/vulkan/executor.h"

namespace snug::gpu {
namespace {

using cpu::Range;

constexpr size_t kPieceRows = 64;
constexpr size_t kPieceInputs = cpu::WeightReader::kMostInputs;

struct Workspace {
  cpu::WeightReader::Workspace reader;
  float weights[kPieceRows * kPieceInputs];
};
static_assert(sizeof(Workspace) <= cpu_costs::kThreadWorkspaceBytes);

void store(ggml_costs::Form form, float weight, std::byte* numbers, size_t index) {
  if (form == &kF32) {
    std::memcpy(numbers + index * sizeof(weight), &weight, sizeof(weight));
  } else {
    const uint16_t half = round_to_f16(weight);
    std::memcpy(numbers + index * sizeof(half), &half, sizeof(half));
  }
}

// Writes the tile's part of one head's matrix, whose rows start at `start`.
void convert_head(const Weight& weight, const LinearByHead& action, const cpu::WeightReader& reader,
                  const cpu::TileView& tile, size_t start, Workspace& workspace, std::byte* to) {
  const ggml_costs::Form form = ggml_costs::by_head_form(weight);
  const size_t row_step = action.transposed ? 1 : weight.inputs;
  const size_t input_step = action.transposed ? action.rows : 1;
  const size_t end = std::min(start + action.rows, tile.outputs().first + tile.outputs().count);
  for (size_t first = std::max(start, tile.outputs().first); first < end; first += kPieceRows) {
    const Range rows{first, std::min(kPieceRows, end - first)};
    for (size_t index = 0; index * kPieceInputs < tile.inputs().count; ++index) {
      Range inputs = cpu::piece(index, kPieceInputs, tile.inputs().count);
      inputs.first += tile.inputs().first;
      reader.read(tile, rows, inputs, workspace.reader, workspace.weights);
      const float* next = workspace.weights;
      for (size_t row = first - start; row < first - start + rows.count; ++row) {
        for (size_t input = inputs.first; input < inputs.first + inputs.count; ++input)
          store(form, *next++, to, row * row_step + input * input_step);
      }
    }
  }
}

}  // namespace

void Executor::run(const LinearByHead& action, const Operation& operation) {
  ggml_context* const context = tape_.context();
  const uint32_t inputs = operation.inputs[0].width / action.heads;
  ggml_tensor* const matrices = tape_.at(by_head_.at({action.weight, action.first_row}).address,
                                         type_of(ggml_costs::by_head_form(model_.weights[action.weight])),
                                         inputs, operation.output.width / action.heads, action.heads);
  ggml_tensor* x = tensor_of(operation.inputs[0]);
  x = ggml_permute(context, ggml_reshape_3d(context, x, inputs, action.heads, x->ne[1]), 0, 2, 1, 3);
  x = tape_.record(ggml_cont(context, x),
                   take_temporary(row_count_ * operation.inputs[0].width * sizeof(float)));
  x = multiply(matrices, x, take_temporary(row_count_ * operation.output.width * sizeof(float)));
  define(operation.output, ggml_cont(context, ggml_permute(context, x, 0, 2, 1, 3)));
}

// As many heads at a time as the staging buffer holds.
void Executor::load_by_head(const HeldByHead& held) {
  const LinearByHead& action = held.action;
  const Weight& weight = model_.weights[action.weight];
  const cpu::HeldCompanions companions(model_, weight, *source_);
  const cpu::WeightReader reader(host_->kernels(), weight, companions.get());
  const size_t head_bytes =
      action.rows * ggml_costs::row_bytes(ggml_costs::by_head_form(weight), weight.inputs);
  const size_t most_heads = memory_.staging().size() / head_bytes;
  const auto start_of = [&](size_t head) {
    return head * (weight.outputs / action.heads) + action.first_row;
  };
  for (size_t index = 0; index * most_heads < action.heads; ++index) {
    const Range heads = cpu::piece(index, most_heads, action.heads);
    const size_t end =
        weight.input_major ? weight.inputs : start_of(heads.first + heads.count - 1) + action.rows;
    for (size_t line = weight.input_major ? 0 : start_of(heads.first); line < end;) {
      const HeldTile tile(*source_, action.weight, static_cast<uint32_t>(line));
      line = tile.tile().first_line + tile.tile().lines;
      const cpu::TileView view(weight, tile.tile());
      host_->pool().for_each(heads.count, [&](size_t head, size_t thread) {
        convert_head(weight, action, reader, view, start_of(heads.first + head),
                     *reinterpret_cast<Workspace*>(host_->workspace(thread)),
                     &memory_.staging()[head * head_bytes]);
      });
    }
    memory_.write_staged(held.address + heads.first * head_bytes, heads.count * head_bytes);
  }
}

}  // namespace snug::gpu
