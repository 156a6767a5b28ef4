// ggml's form of the operations on images. Pixels are cut into patches, and features kept, in RAM.

#include <cstring>

#include "backend/vulkan/executor.h"
#include "graph/image_geometry.h"

namespace snug::gpu {

void Executor::pass_on(const Operation& operation) {
  const Value x = operation.inputs[0];
  if (address_of(x) == address_of(operation.output)) {
    tensors_[operation.output.id] = tensor_of(x);
  } else {
    define(operation.output, ggml_cont(tape_.context(), tensor_of(x)));
  }
}

ggml_tensor* Executor::patches_of(StateSlot slot, size_t first_column, size_t width, size_t patches_per_row) {
  const size_t row_floats = model_.states[slot.kind].patch_floats * patches_per_row;
  const Address first = caches_[slot.kind].patches + segments_[0].first_position * row_floats * sizeof(float);
  return ggml_view_2d(tape_.context(), tape_.at(first, GGML_TYPE_F32, row_floats, row_count_),
                      static_cast<int64_t>(width), static_cast<int64_t>(row_count_),
                      row_floats * sizeof(float), first_column * sizeof(float));
}

void Executor::run(const Clamp& action, const Operation& operation) {
  // A rehearsal has no weights yet.
  const auto limit = [&](WeightId id) { return source_ != nullptr ? *source_->vector(id) : 0; };
  pass_on(operation);
  tensors_[operation.output.id] = tape_.record(
      ggml_clamp(tape_.context(), tensor_of(operation.output), limit(action.least), limit(action.most)));
}

void Executor::run(const WritePatches& action, const Operation& operation) {
  const Value x = operation.inputs[0];
  tape_.record(
      ggml_cpy(tape_.context(), tensor_of(x), patches_of(action.state, action.first_column, x.width, 1)));
}

void Executor::run(const ReadPatches& action, const Operation& operation) {
  const Value out = operation.output;
  const size_t stride = model_.states[action.state.kind].patch_floats;
  const VisionTower& tower = *model_.vision;
  const uint32_t patches = tower.stages[stage_].has_token_rows ? tower.patches_per_token() : 1;
  if (!action.averages) {
    ggml_tensor* const all = patches_of(action.state, 0, stride * patches, patches);
    define(out, selected(all, {action.first_column, out.width / patches, static_cast<uint32_t>(stride)}));
    return;
  }
  for (size_t patch = 0; patch < patches; ++patch) {
    make_room_on_tape();
    ggml_tensor* const one =
        patches_of(action.state, patch * stride + action.first_column, out.width, patches);
    define(out,
           patch == 0 ? ggml_cont(tape_.context(), one) : ggml_add(tape_.context(), tensor_of(out), one));
  }
  define(out, ggml_scale(tape_.context(), tensor_of(out), 1 / static_cast<float>(patches)));
}

void Executor::run(const ReadFeatures& action, const Operation& operation) {
  const Value out = operation.output;
  const size_t row_bytes = out.width * sizeof(float);
  pass_on(operation);
  const Address addends = take_temporary(action.adds ? row_count_ * row_bytes : 0);
  for_each_image_run(segments_, row_count_, [&](size_t first_row, size_t first_token, size_t count) {
    finish();
    make_room_on_tape();
    const Address rows = address_of(out) + first_row * row_bytes;
    memory_.write_rows(action.adds ? addends : rows, count, row_bytes, [&](size_t row, std::byte* to) {
      std::memcpy(to, features_[first_token + row] + action.first_column, row_bytes);
    });
    if (!action.adds) return;
    tape_.record(ggml_add(tape_.context(), tape_.at(rows, GGML_TYPE_F32, out.width, count),
                          tape_.at(addends, GGML_TYPE_F32, out.width, count)),
                 rows);
    submit();
  });
}

}  // namespace snug::gpu
