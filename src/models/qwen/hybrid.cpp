#include "models/qwen/hybrid.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "graph/scratch_layout.h"
#include "models/mtp.h"

namespace snug::qwen {
namespace {

// Each head of keys has its query, its key, and then the values and the gates of the heads that share it.
// Returns the queries, keys and values side by side, and the gates.
std::pair<Value, Value> project_fused(ModelBuilder& model, Value x, uint32_t key_heads, uint32_t key_width,
                                      uint32_t values_width) {
  const uint32_t run = values_width / key_heads;
  const uint32_t period = 2 * key_width + 2 * run;
  const Value fused = model.linear("linear_attn.in_proj_qkvz", x, key_heads * period, Bias::none);
  const Value queries = model.select(fused, 0, key_width, period);
  const Value both = model.join(queries, model.select(fused, key_width, key_width, period), 1);
  return {model.join(both, model.select(fused, 2 * key_width, run, period), 1),
          model.select(fused, 2 * key_width + run, run, period)};
}

// Returns the decays and the strengths.
std::pair<Value, Value> project_decays(ModelBuilder& model, Projections projections, Value x,
                                       uint32_t key_heads, uint32_t heads) {
  if (projections == Projections::apart) {
    return {model.linear("linear_attn.in_proj_a", x, heads, Bias::none),
            model.linear("linear_attn.in_proj_b", x, heads, Bias::none)};
  }
  const uint32_t run = heads / key_heads;
  const Value fused = model.linear("linear_attn.in_proj_ba", x, 2 * heads, Bias::none);
  return {model.select(fused, run, run, 2 * run), model.select(fused, 0, run, 2 * run)};
}

}  // namespace

VectorForm norm_form(const Config& config) {
  return config.flag("norms_include_one", false) ? VectorForm::plain : VectorForm::plus_one;
}

DeltaNet::DeltaNet(const Config& config, ModelBuilder& model, const Decoder& decoder,
                   const DeltaNetOptions& options)
    : config_(config),
      model_(model),
      decoder_(decoder),
      options_(options),
      key_heads_(config.size("linear_num_key_heads", 16)),
      heads_(config.size("linear_num_value_heads", 32)),
      key_width_(model.explicit_head_width("linear_key_head_dim", 128, key_heads_)),
      value_width_(model.explicit_head_width("linear_value_head_dim", 128, heads_)),
      taps_(config.size("linear_conv_kernel_dim", 4)),
      mixed_width_(2 * key_heads_ * key_width_ + heads_ * value_width_) {
  constexpr uint32_t kMostTaps = 16;
  constexpr uint64_t kMostStateFloats = uint64_t{1} << 28;
  const uint64_t history_floats = padded_width(uint64_t{taps_ - 1} * mixed_width_);
  const uint64_t state_floats =
      std::max(history_floats + uint64_t{heads_} * key_width_ * padded_width(value_width_),
               padded_width(options.least_floats));
  if (taps_ > kMostTaps)
    config.refuse_value("linear_conv_kernel_dim", fmt::format("but the limit is {}. Correct it.", kMostTaps));
  if (heads_ % key_heads_ != 0 || state_floats > kMostStateFloats) {
    config.refuse_value("linear_num_value_heads",
                        fmt::format("but must be a multiple of the {} heads of keys, and keep a layer's "
                                    "state under 1 GiB. Correct it.",
                                    key_heads_));
  }
  history_floats_ = static_cast<uint32_t>(history_floats);
  state_floats_ = static_cast<uint32_t>(state_floats);
}

Value DeltaNet::operator()(Value x) const {
  const StateSlot slot = add_slot();
  // llama.cpp's converter takes the larger fused projection apart.
  const bool is_fused =
      options_.projections != Projections::apart && !model_.has_any_under("linear_attn.in_proj_z.");
  Value mixed;
  Value gates;
  if (is_fused) {
    std::tie(mixed, gates) = project_fused(model_, x, key_heads_, key_width_, heads_ * value_width_);
  } else {
    mixed = model_.linear("linear_attn.in_proj_qkv", x, mixed_width_, Bias::none);
  }
  mixed = model_.activate(decoder_.activation, model_.convolve(slot, "linear_attn.conv1d", mixed, taps_));
  const auto [decays, strengths] = project_decays(model_, options_.projections, x, key_heads_, heads_);
  const DeltaRule rule{
      .state = slot,
      .first_float = history_floats_,
      .rates = model_.has_any_under("linear_attn.rates")
                   ? model_.declare_tensor("linear_attn.rates", {heads_})
                   : model_.declare_tensor("linear_attn.A_log", {heads_}, VectorForm::minus_exponential),
      .biases = model_.declare_tensor("linear_attn.dt_bias", {heads_}),
      .key_heads = key_heads_,
      .key_width = key_width_,
      .keys_take_turns = config_.flag("linear_keys_take_turns", false)};
  Value read = model_.delta_rule(rule, mixed, decays, strengths);
  model_.store_norm_scales_as(VectorForm::plain);
  read = model_.rms_norm("linear_attn.norm", read, decoder_.epsilon, value_width_);
  model_.store_norm_scales_as(norm_form(config_));
  if (!is_fused) gates = model_.linear("linear_attn.in_proj_z", x, read.width, Bias::none);
  read = options_.has_logistic_gates ? model_.gate(read, gates)
                                     : model_.activate_gated(Activation::silu, gates, read);
  return model_.linear("linear_attn.out_proj", read, x.width, Bias::none);
}

// Each head of queries is followed by the gates for its result.
Value gated_attention(ModelBuilder& model, const Decoder& decoder, Value x,
                      const std::function<Value(Value, Value, Value)>& attend) {
  const Bias bias = decoder.bias_if("attention_bias");
  const uint32_t width = decoder.head_width;
  const Value fused = model.linear("self_attn.q_proj", x, 2 * decoder.heads * width, bias);
  const Value keys = model.linear("self_attn.k_proj", x, decoder.kv_heads * width, bias);
  const Value values = model.linear("self_attn.v_proj", x, decoder.kv_heads * width, bias);
  const Value attended = attend(model.select(fused, 0, width, 2 * width), keys, values);
  return model.linear("self_attn.o_proj", model.gate(attended, model.select(fused, width, width, 2 * width)),
                      x.width, bias);
}

void build_hybrid(const Config& config, ModelBuilder& model, Decoder& decoder, Projections projections,
                  const Decoder::Sublayer& feed_forward) {
  if (!config.flag("attn_output_gate", true)) config.refuse_unsupported("attn_output_gate");
  // Qwen3.6 names the activation of a DeltaNet's gates.
  if (model.activation("output_gate_type", "silu") != Activation::silu)
    config.refuse_unsupported("output_gate_type");
  // For text, the three axes of its multimodal positions are all the same.
  const uint32_t rope = decoder.add_rope({.share = 0.25});
  const uint32_t period = config.size("full_attention_interval", 4);
  const std::vector<bool> recurs =
      decoder.layers_of_type("linear_attention", [&](uint32_t layer) { return (layer + 1) % period != 0; });
  model.store_norm_scales_as(norm_form(config));
  const DeltaNet delta_net(config, model, decoder, {projections});
  const auto attend = [&](Value queries, Value keys, Value values) {
    return decoder.attend(queries, keys, values, {.rope = rope, .norms_heads = true});
  };
  const auto attention = [&](uint32_t /*layer*/, Value x) {
    return gated_attention(model, decoder, x, attend);
  };
  decoder.build([&](uint32_t layer, Value x) { return recurs[layer] ? delta_net(x) : attention(layer, x); },
                feed_forward);
  const MtpNames published{"mtp.", "layers.0.", "pre_fc_norm_embedding", "pre_fc_norm_hidden", "fc", "norm"};
  describe_mtp(model, decoder, model.has_any_under("mtp.") ? published : after_last_layer(decoder),
               count_of(config, "mtp_num_hidden_layers", 0) > 0, 0, attention, feed_forward);
  model.pass_over_all_under("mtp.");
}

}  // namespace snug::qwen
