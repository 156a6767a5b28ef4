// Matrix products on a GPU, by a matrix that lives there or one that streams through it.

#include "backend/vulkan/converter.h"
#include "backend/vulkan/executor.h"
#include "backend/vulkan/precision.h"

namespace snug::gpu {

using cpu::Range;

void Executor::run(const Linear& action, const Operation& operation) {
  ggml_context* const context = tape_.context();
  const Weight& weight = model_.weights[action.weight];
  const Value out{operation.output.id, static_cast<uint32_t>(outputs_of(action.weight).count)};
  ggml_tensor* x = tensor_of(operation.inputs[0]);
  Address x_address = address_of(operation.inputs[0]);

  std::optional<Address> levels;
  if (model_.activations_exceed_f16) {
    x_address = take_temporary(ggml_nbytes(x));
    levels = take_temporary(row_count_ * sizeof(float));
    x = levelled(x, x_address, *levels);
  }

  const bool is_here = plan_.site_of(action.weight) == site_ || has_slice_of(action.weight);
  if (is_here) {
    const HeldWeight& held = weights_[action.weight];
    ggml_tensor* const matrix =
        tape_.at(held.address, type_of(ggml_costs::form_of(weight, trust_)), weight.inputs, out.width);
    tensors_[out.id] = multiply(matrix, held.order ? sorted(x, *held.order) : x, address_of(out));
  } else {
    stream(action.weight, x_address, address_of(out));
  }

  if (levels) define(out, ggml_mul(context, tensor_of(out), tape_.at(*levels, GGML_TYPE_F32, 1, row_count_)));
  if (!action.bias) return;
  if (!is_here) {
    finish();
    if (source_ != nullptr)
      memory_.write(stream_buffer_, source_->vector(*action.bias), out.width * sizeof(float));
  }
  define(out,
         ggml_add(context, tensor_of(out),
                  is_here ? vector_of(*action.bias) : tape_.at(stream_buffer_, GGML_TYPE_F32, out.width)));
}

// GPUs round a product's inputs to f16. Dividing each row by its root mean square keeps it in range.
ggml_tensor* Executor::levelled(ggml_tensor* x, Address result, Address levels) {
  ggml_context* const context = tape_.context();
  ggml_tensor* level =
      tape_.record(ggml_sum_rows(context, tape_.record(ggml_sqr(context, x), result)), levels);
  level = tape_.record(ggml_scale_bias(context, level, 1 / static_cast<float>(x->ne[0]), 1e-20F), levels);
  return tape_.record(ggml_div(context, x, tape_.record(ggml_sqrt(context, level), levels)), result);
}

ggml_tensor* Executor::multiply(ggml_tensor* matrix, ggml_tensor* x, Address result) {
  ggml_tensor* const product = ggml_mul_mat(tape_.context(), matrix, x);
  // Asked for f32 sums, the CUDA back end leaves the tensor cores, so it is asked only where it must be.
  if (gpu_.api != GpuApi::cuda || model_.activations_exceed_f16) sum_in_f32(product);
  return tape_.record(product, result);
}

// ggml gathers only rows, so the columns take their turn as rows.
ggml_tensor* Executor::sorted(ggml_tensor* x, Address order) {
  ggml_context* const context = tape_.context();
  const Address first = take_temporary(ggml_nbytes(x));
  const Address second = take_temporary(ggml_nbytes(x));
  const auto transposed = [&](ggml_tensor* tensor) {
    if (row_count_ == 1) return ggml_reshape_2d(context, tensor, tensor->ne[1], tensor->ne[0]);
    return tape_.record(ggml_cont(context, ggml_transpose(context, tensor)), first);
  };
  ggml_tensor* const inputs = tape_.at(order, GGML_TYPE_I32, x->ne[0]);
  return transposed(tape_.record(ggml_get_rows(context, transposed(x), inputs), second));
}

// The processor converts each piece while the GPU multiplies by the one before.
void Executor::stream(WeightId id, Address x, Address result) {
  ggml_context* const context = tape_.context();
  const Weight& weight = model_.weights[id];
  const uint64_t row_bytes = weight.outputs * sizeof(float);
  const Address products = take_temporary(row_count_ * row_bytes);
  const Address x_part = weight.input_major ? take_temporary(row_count_ * weight.inputs * sizeof(float)) : x;

  const auto most_outputs = [&](ggml_costs::Form form, Range inputs) {
    const uint64_t overrun_bytes = ggml_costs::matrix_bytes(form, 0, inputs.count);
    const uint64_t room_bytes = std::min(plan_.stream_buffer_bytes - overrun_bytes, plan_.staging_bytes);
    return std::max<size_t>(
        round_down(room_bytes / ggml_costs::row_bytes(form, inputs.count), cpu_costs::kStripRows),
        cpu_costs::kStripRows);
  };
  const auto select_inputs = [&](Range inputs) {
    if (inputs.count == weight.inputs) return x;
    ggml_tensor* const all = tape_.at(x, GGML_TYPE_F32, weight.inputs, row_count_);
    tape_.record(ggml_cont(context, ggml_view_2d(context, all, static_cast<int64_t>(inputs.count), all->ne[1],
                                                 all->nb[1], inputs.first * sizeof(float))),
                 x_part);
    return x_part;
  };
  const auto multiply_piece = [&](ggml_costs::Form form, Range outputs, Range inputs, Address from) {
    ggml_tensor* const product =
        multiply(tape_.at(stream_buffer_, type_of(form), inputs.count, outputs.count),
                 tape_.at(from, GGML_TYPE_F32, inputs.count, row_count_), products);
    ggml_tensor* const part =
        ggml_view_2d(context, tape_.at(result, GGML_TYPE_F32, weight.outputs, row_count_), product->ne[0],
                     product->ne[1], row_bytes, outputs.first * sizeof(float));
    tape_.record(inputs.first == 0 ? ggml_cpy(context, product, part)
                                   : ggml_add_inplace(context, part, product));
    submit();
    make_room_on_tape();
  };

  if (source_ == nullptr) {
    const ggml_costs::Form form =
        ggml_costs::streamed_form(weight, !weight.groups || !weight.groups->said_reordered);
    const Range inputs{0, weight.inputs};
    multiply_piece(form, cpu::piece(0, most_outputs(form, inputs), weight.outputs), inputs, x);
    return;
  }
  const cpu::HeldCompanions companions(model_, weight, *source_);
  const ggml_costs::Form form = ggml_costs::streamed_form(weight, companions.get().is_ordered(weight));
  const Converter converter(*host_, weight, form, companions.get());
  submit();
  for (uint32_t line = 0; line < weight.line_count();) {
    const HeldTile held(*source_, id, line);
    line += held.tile().lines;
    const cpu::TileView tile(weight, held.tile());
    const Address from = select_inputs(tile.inputs());
    const size_t most = most_outputs(form, tile.inputs());
    for (size_t index = 0; index * most < tile.outputs().count; ++index) {
      Range outputs = cpu::piece(index, most, tile.outputs().count);
      outputs.first += tile.outputs().first;
      converter.convert(held.tile(), outputs, tile.inputs(), memory_.staging().data());
      tape_.wait();
      memory_.write_staged(stream_buffer_, outputs.count * ggml_costs::row_bytes(form, tile.inputs().count));
      multiply_piece(form, outputs, tile.inputs(), from);
    }
  }
}

}  // namespace snug::gpu
