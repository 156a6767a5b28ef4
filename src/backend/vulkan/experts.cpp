// A mixture of experts on a GPU. The processor chooses among them, so that the rule is written once.

#include <array>

#include "backend/cpu/routing.h"
#include "backend/vulkan/executor.h"
#include "backend/vulkan/precision.h"

namespace snug::gpu {

void Executor::run(const MixtureOfExperts& action, const Operation& operation) {
  const Mixture& mixture = model_.mixtures[action.mixture];
  const Address experts = take_temporary(row_count_ * mixture.routing.chosen * sizeof(int32_t));
  const Address shares = take_temporary(row_count_ * mixture.routing.chosen * sizeof(float));
  finish();
  if (!tape_.is_dry()) {
    choose_experts(mixture.routing, operation.inputs[1], experts, shares);
    mixture_of_experts(mixture, operation, experts, shares);
    return;
  }
  // If only this is refused, the rest of the stage can stay.
  const bool is_stage_refused = tape_.take_refusal();
  mixture_of_experts(mixture, operation, experts, shares);
  submit();
  if (tape_.take_refusal()) refused_mixtures_.insert(action.mixture);
  if (is_stage_refused) tape_.refuse();
}

// The staging buffer holds some rows' scores, then their experts, then the experts' shares.
void Executor::choose_experts(const Routing& routing, Value scores, Address experts, Address shares) {
  const auto vector_or_null = [&](std::optional<WeightId> id) {
    return id && source_ != nullptr ? source_->vector(*id) : nullptr;
  };
  const float* const bias = vector_or_null(routing.choice_bias);
  const float* const scales = vector_or_null(routing.scales);
  const size_t score_bytes = scores.width * sizeof(float);
  const size_t choice_bytes = routing.chosen * sizeof(float);
  const size_t most_rows = memory_.staging().size() / (score_bytes + 2 * choice_bytes);
  std::array<cpu::ChosenExpert, Routing::kMostExperts> room{};
  const std::span<cpu::ChosenExpert> chosen = std::span(room).first(routing.chosen);
  for (size_t index = 0; index * most_rows < row_count_; ++index) {
    const cpu::Range rows = cpu::piece(index, most_rows, row_count_);
    const size_t experts_at = rows.count * score_bytes;
    const size_t shares_at = experts_at + rows.count * choice_bytes;
    std::byte* const staged = memory_.staging().data();
    memory_.read_staged(address_of(scores) + rows.first * score_bytes, experts_at);
    auto* next_expert = reinterpret_cast<uint32_t*>(staged + experts_at);
    auto* next_share = reinterpret_cast<float*>(staged + shares_at);
    for (size_t row = 0; row < rows.count; ++row) {
      cpu::choose_experts(routing, {reinterpret_cast<const float*>(staged + row * score_bytes), scores.width},
                          bias, chosen);
      cpu::scale_choices(scales, chosen);
      for (const cpu::ChosenExpert& choice : chosen) {
        *next_expert++ = choice.expert;
        *next_share++ = choice.weight;
      }
    }
    memory_.write_staged(experts + rows.first * choice_bytes, rows.count * choice_bytes, experts_at);
    memory_.write_staged(shares + rows.first * choice_bytes, rows.count * choice_bytes, shares_at);
  }
}

// Between its products, everything is [width, chosen, rows].
void Executor::mixture_of_experts(const Mixture& mixture, const Operation& operation, Address experts,
                                  Address shares) {
  ggml_context* const context = tape_.context();
  const uint32_t chosen = mixture.routing.chosen;
  const uint32_t inner = mixture.inner_width;
  const Value out = operation.output;
  const auto take = [&](size_t width) { return take_temporary(row_count_ * chosen * width * sizeof(float)); };
  ggml_tensor* const choices = tape_.at(experts, GGML_TYPE_I32, chosen, row_count_);
  const auto project = [&](WeightId first, std::optional<WeightId> biases, ggml_tensor* x, Address to) {
    const Weight& weight = model_.weights[first];
    ggml_tensor* const stack = tape_.at(weights_[first].address, type_of(ggml_costs::form_of(weight, trust_)),
                                        weight.inputs, weight.outputs, mixture.experts.size());
    ggml_tensor* const product = ggml_mul_mat_id(context, stack, x, choices);
    if (gpu_.api != GpuApi::cuda) sum_in_f32(product);  // As multiply() asks.
    // Its kernel for one row takes inputs in pairs, and aborts where it should decline.
    if (gpu_.api == GpuApi::cuda && weight.inputs % 2 != 0) tape_.refuse();
    tape_.record(product, to);
    if (!biases) return product;
    ggml_tensor* const table =
        tape_.at(weights_[*biases].address, GGML_TYPE_F32, weight.outputs, mixture.experts.size());
    return tape_.record(ggml_add_id(context, product, table, choices), to);
  };

  const Expert& first = mixture.experts[0];
  ggml_tensor* const x =
      tape_.at(address_of(operation.inputs[0]), GGML_TYPE_F32, operation.inputs[0].width, 1, row_count_);
  const Address gate_address = take(inner);
  const Address up_address = take(inner);
  ggml_tensor* gate = nullptr;
  ggml_tensor* up = nullptr;
  if (!mixture.is_fused()) {
    gate = project(first.gate, mixture.gate_bias, x, gate_address);
    up = mixture.fusion == Mixture::Fusion::same ? gate : project(first.up, mixture.up_bias, x, up_address);
  } else {
    ggml_tensor* const fused = project(first.gate, mixture.gate_bias, x, take(size_t{2} * inner));
    const uint32_t run = mixture.fusion == Mixture::Fusion::alternate ? 1 : inner;
    const auto part = [&](uint32_t first_column, Address to) {
      return ggml_reshape_3d(context, tape_.record(selected(fused, {first_column, run, 2 * run}), to), inner,
                             chosen, x->ne[2]);
    };
    gate = part(0, gate_address);
    up = part(run, up_address);
  }
  const auto weigh = [&](ggml_tensor* rows, Address to) {
    return tape_.record(ggml_mul(context, rows, tape_.at(shares, GGML_TYPE_F32, 1, chosen, row_count_)), to);
  };
  // Without biases, weighing what the first products make is the same as weighing their input.
  if (mixture.weighs_inputs) {
    gate = weigh(gate, gate_address);
    up = weigh(up, up_address);
  }
  if (mixture.limit != 0) {
    gate = tape_.record(ggml_clamp(context, gate, std::numeric_limits<float>::lowest(), mixture.limit));
    up = tape_.record(ggml_clamp(context, up, -mixture.limit, mixture.limit));
  }
  gate = tape_.record(activated(mixture.activation, gate, up), gate_address);
  const Address terms = take(out.width);
  ggml_tensor* const results = project(first.down, mixture.down_bias, gate, terms);
  if (!mixture.weighs_inputs) weigh(results, terms);

  const auto term = [&](size_t rank) {
    ggml_tensor* const all = tape_.at(terms, GGML_TYPE_F32, out.width, chosen, row_count_);
    return ggml_view_2d(context, all, out.width, all->ne[2], all->nb[2], rank * all->nb[1]);
  };
  define(out, chosen == 1 ? ggml_cont(context, term(0)) : ggml_add(context, term(0), term(1)));
  for (size_t rank = 2; rank < chosen; ++rank) {
    make_room_on_tape();
    define(out, ggml_add(context, tensor_of(out), term(rank)));
  }
}

}  // namespace snug::gpu
