// ggml's form of the simple operations in the graph vocabulary.

#include "backend/vulkan/executor.h"
#include "graph/image_geometry.h"

namespace snug::gpu {
namespace {

using ggml_costs::RowNumber;

struct Function {
  ggml_unary_op plain;
  ggml_glu_op gated;
};

Function function_of(Activation activation) {
  switch (activation) {
    case Activation::silu:
      return {GGML_UNARY_OP_SILU, GGML_GLU_OP_SWIGLU};
    case Activation::gelu:
      return {GGML_UNARY_OP_GELU_ERF, GGML_GLU_OP_GEGLU_ERF};
    case Activation::gelu_tanh:
      return {GGML_UNARY_OP_GELU, GGML_GLU_OP_GEGLU};
    case Activation::quick_gelu:
      return {GGML_UNARY_OP_GELU_QUICK, GGML_GLU_OP_GEGLU_QUICK};
    case Activation::relu:
    case Activation::identity:  // For these two, see activated().
    case Activation::clamped_swiglu:
      break;
  }
  return {GGML_UNARY_OP_RELU, GGML_GLU_OP_REGLU};
}

}  // namespace

ggml_tensor* Executor::row_numbers(RowNumber list, TokenId last_token) {
  const auto index = static_cast<size_t>(list);
  if (!std::exchange(has_row_numbers_[index], true)) {
    write_for_each_row<int32_t>(row_numbers_[index], [&](const Segment& segment, uint32_t position) {
      if (list == RowNumber::token) return std::min(looked_up_token(model_, segment, position), last_token);
      if (list >= RowNumber::position)
        return coordinates_of(model_, segment, position)[index - static_cast<size_t>(RowNumber::position)];
      return list == (segment.is_long ? RowNumber::short_position : RowNumber::long_position) ? 0 : position;
    });
  }
  return tape_.at(row_numbers_[index], GGML_TYPE_I32, row_count_);
}

void Executor::run(const Lookup& action, const Operation& operation) {
  const Weight& weight = model_.weights[action.table];
  ggml_tensor* const table =
      tape_.at(weights_[action.table].address, type_of(ggml_costs::form_of(weight, trust_)), weight.inputs,
               weight.outputs);
  const RowNumber list = action.key == Lookup::Key::token ? RowNumber::token : RowNumber::position;
  define(operation.output, ggml_get_rows(tape_.context(), table, row_numbers(list, weight.outputs - 1)));
}

void Executor::run(const Norm& action, const Operation& operation) {
  ggml_context* const context = tape_.context();
  const Value out = operation.output;
  const uint32_t width = model_.weights[action.scale].inputs;
  ggml_tensor* x = tensor_of(operation.inputs[0]);
  if (width < out.width) x = ggml_reshape_3d(context, x, width, out.width / width, x->ne[1]);
  x = tape_.record((action.centred ? ggml_norm : ggml_rms_norm)(context, x, action.epsilon), address_of(out));
  x = ggml_mul(context, x, vector_of(action.scale));
  define(out, action.bias ? ggml_add(context, tape_.record(x, address_of(out)), vector_of(*action.bias)) : x);
}

ggml_tensor* Executor::activated(Activation activation, ggml_tensor* x, ggml_tensor* factors) {
  ggml_context* const context = tape_.context();
  if (activation == Activation::clamped_swiglu) return ggml_swiglu_oai(context, x, factors, 1.702F, 7);
  if (activation == Activation::identity)
    return factors == nullptr ? ggml_scale(context, x, 1) : ggml_mul(context, x, factors);
  const Function function = function_of(activation);
  return factors == nullptr ? ggml_unary(context, x, function.plain)
                            : ggml_glu_split(context, x, factors, function.gated);
}

void Executor::run(const Activate& action, const Operation& operation) {
  ggml_tensor* const factors = operation.inputs.size() > 1 ? tensor_of(operation.inputs[1]) : nullptr;
  define(operation.output, activated(action.function, tensor_of(operation.inputs[0]), factors));
}

void Executor::run(const Gate& /*action*/, const Operation& operation) {
  ggml_tensor* const gates = ggml_sigmoid(tape_.context(), tensor_of(operation.inputs[1]));
  tape_.record(gates, take_temporary(ggml_nbytes(gates)));
  define(operation.output, ggml_mul(tape_.context(), tensor_of(operation.inputs[0]), gates));
}

void Executor::run(const Cap& action, const Operation& operation) {
  ggml_context* const context = tape_.context();
  const Value out = operation.output;
  define(out, ggml_scale(context, tensor_of(operation.inputs[0]), 1 / action.limit));
  define(out, ggml_tanh(context, tensor_of(out)));
  define(out, ggml_scale(context, tensor_of(out), action.limit));
}

void Executor::run(const Join& action, const Operation& operation) {
  const auto heads_of = [&](Value value) {
    ggml_tensor* const x = tensor_of(value);
    return ggml_reshape_3d(tape_.context(), x, value.width / action.heads, action.heads, x->ne[1]);
  };
  define(operation.output,
         ggml_concat(tape_.context(), heads_of(operation.inputs[0]), heads_of(operation.inputs[1]), 0));
}

void Executor::run(const Add& /*action*/, const Operation& operation) {
  define(operation.output,
         ggml_add(tape_.context(), tensor_of(operation.inputs[0]), tensor_of(operation.inputs[1])));
}

void Executor::run(const Scale& action, const Operation& operation) {
  define(operation.output, ggml_scale(tape_.context(), tensor_of(operation.inputs[0]), action.factor));
}

void Executor::run(const Affine& action, const Operation& operation) {
  const Value out = operation.output;
  if (action.scale)
    define(out, ggml_mul(tape_.context(), tensor_of(operation.inputs[0]), vector_of(*action.scale)));
  if (action.bias)
    define(out, ggml_add(tape_.context(), tensor_of(action.scale ? out : operation.inputs[0]),
                         vector_of(*action.bias)));
}

void Executor::run(const Select& action, const Operation& operation) {
  define(operation.output, selected(tensor_of(operation.inputs[0]), action));
}

// With a base of 1, ggml's frequencies are the reciprocals of its factors, and so can be any.
void Executor::run(const RoPE& action, const Operation& operation) {
  ggml_context* const context = tape_.context();
  const Rope& rope = model_.ropes[action.rope];
  // The CUDA back end says that it can, and then aborts.
  if (gpu_.api == GpuApi::cuda && action.head_width % 2 != 0) tape_.refuse();
  const size_t pairs = rope.frequencies.size();
  const int mode = rope.pairs_neighbours ? GGML_ROPE_TYPE_NORMAL : GGML_ROPE_TYPE_NEOX;
  const auto turn = [&](Value value, RowNumber positions, Address divisors, float magnitude) {
    ggml_tensor* const x = tensor_of(value);
    define(
        operation.output,
        ggml_rope_ext(context,
                      ggml_reshape_3d(context, x, action.head_width, x->ne[0] / action.head_width, x->ne[1]),
                      row_numbers(positions), pairs > 0 ? tape_.at(divisors, GGML_TYPE_F32, pairs) : nullptr,
                      static_cast<int>(2 * pairs), mode, 0, 1, 1, 0, magnitude, 0, 0));
  };
  const RopeDivisors& divisors = rope_divisors_[action.rope];
  if (has_image_rows_ && !rope.axes.empty()) {
    // In each axis's turn, the other axes' pairs stand still.
    Value x = operation.inputs[0];
    float magnitude = rope.magnitude;
    for (const RowNumber list : {RowNumber::position, RowNumber::image_row, RowNumber::image_column}) {
      const size_t axis = static_cast<size_t>(list) - static_cast<size_t>(RowNumber::position);
      if (std::ranges::count(rope.axes, axis) > 0)
        turn(std::exchange(x, operation.output), list, divisors.by_axis[axis], std::exchange(magnitude, 1));
    }
    return;
  }
  const bool has_long = !rope.long_frequencies.empty();
  turn(operation.inputs[0], has_long ? RowNumber::short_position : RowNumber::position, divisors.usual,
       rope.magnitude);
  // A batch may have rows of both sorts. Each stands still in the other's turn.
  if (has_long) turn(operation.output, RowNumber::long_position, divisors.when_long, 1);
}

}  // namespace snug::gpu
