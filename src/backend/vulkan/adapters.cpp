// Adapters' low-rank products on a GPU, which holds their matrices as f32.

#include "backend/low_rank_factors.h"
#include "backend/vulkan/executor.h"

namespace snug::gpu {

void Executor::run(const Adapt& action, const Operation& operation) {
  const AdaptedLayer& layer = *action.layer;
  SNUG_CHECK(address_of(operation.inputs[0]) == address_of(operation.output));
  bool is_changed = false;
  const auto apply = [&](const Change* change, size_t first, size_t count) {
    if (change == nullptr) return;
    make_room_on_tape();
    temporary_bytes_ = 0;
    apply_change(*change, operation, {first, count});
    is_changed = true;
  };
  if (source_ != nullptr) {
    for_each_adapter_run(segments_, row_count_, [&](AdapterId adapter, size_t first, size_t count) {
      apply(layer.change_by(adapter), first, count);
    });
  } else {
    // A made-up pass takes the change with the most to do.
    const auto work_of = [](const Change& change) {
      return std::tuple(change.low_rank ? change.low_rank->rank : 0, change.gains, change.shifts);
    };
    apply(&*std::ranges::max_element(layer.changes, {}, work_of), 0, row_count_);
  }
  tensors_[operation.output.id] = is_changed ? nullptr : tensors_[operation.inputs[0].id];
}

void Executor::apply_change(const Change& change, const Operation& operation, cpu::Range rows) {
  ggml_context* const context = tape_.context();
  const auto rows_of = [&](Value value, uint32_t width) {
    ggml_tensor* const all = tensor_of(value);
    return ggml_view_2d(context, all, width, static_cast<int64_t>(rows.count), all->nb[1],
                        rows.first * all->nb[1]);
  };
  const auto take_rows = [&](size_t width) { return take_temporary(rows.count * width * sizeof(float)); };
  ggml_tensor* y = rows_of(operation.inputs[0], change.width);
  if (const std::optional<LowRank>& low_rank = change.low_rank) {
    const Value input = operation.inputs[1];
    // A product's operands must start on a boundary.
    ggml_tensor* x = rows.count == row_count_ ? tensor_of(input)
                                              : tape_.record(ggml_cont(context, rows_of(input, input.width)),
                                                             take_rows(input.width));
    std::optional<Address> levels;
    if (model_.activations_exceed_f16) {
      levels = take_rows(1);
      x = levelled(x, take_rows(input.width), *levels);
    }
    x = multiply(tape_.at(weights_[low_rank->down].address, GGML_TYPE_F32, input.width, low_rank->rank), x,
                 take_rows(low_rank->rank));
    const Address deltas = take_rows(change.width);
    x = multiply(tape_.at(weights_[low_rank->up].address, GGML_TYPE_F32, low_rank->rank, change.width), x,
                 deltas);
    if (levels)
      x = tape_.record(ggml_mul(context, x, tape_.at(*levels, GGML_TYPE_F32, 1, rows.count)), deltas);
    y = tape_.record(ggml_add_inplace(context, y, x));
  }
  if (change.gains) y = tape_.record(ggml_mul_inplace(context, y, vector_of(*change.gains)));
  if (change.shifts) tape_.record(ggml_add_inplace(context, y, vector_of(*change.shifts)));
}

void Executor::load_adapters(std::set<WeightId>& loaded) {
  for_each_adapted_layer(model_, [&](const AdaptedLayer& layer, const Operation& /*operation*/) {
    for (const Change& change : layer.changes) {
      if (!change.low_rank || plan_.site_of(change.low_rank->down) != site_) continue;
      const LowRankFactors factors(model_, change, *source_);
      memory_.write(weights_[change.low_rank->down].address, factors.down.data(),
                    factors.rank * factors.inputs * sizeof(float));
      memory_.write_rows(weights_[change.low_rank->up].address, factors.outputs, factors.rank * sizeof(float),
                         [&](size_t output, std::byte* to) {
                           for (size_t k = 0; k < factors.rank; ++k)
                             reinterpret_cast<float*>(to)[k] = factors.up[k * factors.outputs + output];
                         });
      loaded.insert({change.low_rank->down, change.low_rank->up});
    }
  });
}

}  // namespace snug::gpu
