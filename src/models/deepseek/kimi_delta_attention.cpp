#include "models/deepseek/kimi_delta_attention.h"

#include "base/error.h"
#include "graph/scratch_layout.h"
#include "models/hybrid/parts.h"

namespace snug {
namespace {

// 0 for none.
float read_least_exponent(const Config& config) {
  constexpr double kUsual = -5;
  const Config section = config.section("linear_attn_config");
  const bool is_in_section = section.values().find("gate_lower_bound") != nullptr;
  const Config& with_key = is_in_section ? section : config;
  const std::string_view key = is_in_section ? "gate_lower_bound" : "linear_lower_bound";
  if (is_set_to_null(with_key, key))
    return config.has("linear_attn_config") && section.flag("safe_gate", true) ? kUsual : 0;
  const auto bound = static_cast<float>(with_key.number(key, kUsual));
  if (bound >= 0) with_key.refuse_value(key, "but must be negative. Correct it.");
  return bound;
}

// The published config has these settings in a section, and transformers' beside the others.
class KimiDeltaAttention {
 public:
  KimiDeltaAttention(const Config& config, ModelBuilder& model, const Decoder& decoder)
      : model_(model),
        activation_(decoder.activation),
        epsilon_(decoder.epsilon),
        least_exponent_(read_least_exponent(config)) {
    constexpr uint64_t kMostStateFloats = uint64_t{1} << 28;
    const Config section = config.section("linear_attn_config");
    heads_ = section.size("num_heads", config.size("linear_num_heads", 64));
    head_width_ = section.size("head_dim", config.size("linear_head_dim", 128));
    taps_ = hybrid::read_taps(section, "short_conv_kernel_size",
                              hybrid::read_taps(config, "linear_conv_kernel_dim", 4));
    if (head_width_ > ModelBuilder::kMostHeadWidth ||
        uint64_t{3} * heads_ * head_width_ > Config::kMostSize || state_floats() > kMostStateFloats) {
      config.refuse_value(
          config.spelling({"linear_attn_config", "linear_num_heads", "linear_head_dim"}),
          fmt::format("but the limit is {} columns for a head, and 1 GiB for a layer's state. Correct it.",
                      ModelBuilder::kMostHeadWidth));
    }
  }

  Value operator()(uint32_t /*layer*/, Value x) const {
    const StateSlot slot = model_.add_state({.recurrent_floats = static_cast<uint32_t>(state_floats())});
    const Value mixed = model_.activate(activation_, project_and_convolve(slot, x));
    const std::string forget =
        model_.has_any_under("self_attn.forget_gate.") ? "self_attn.forget_gate." : "self_attn.";
    const DeltaRule rule{
        .state = slot,
        .first_float = 3 * history_floats(),
        .rates = model_.has_any_under("self_attn.rates")
                     ? model_.declare_tensor("self_attn.rates", {heads_})
                     : model_.declare_tensor(forget + "A_log", {heads_}, VectorForm::minus_exponential),
        .biases = model_.declare_tensor(forget + "dt_bias", {width()}),
        .key_heads = heads_,
        .key_width = head_width_,
        .decays_by_key = true,
        .least_exponent = least_exponent_};
    const Value decays = project_by_low_rank(forget + "f", x);
    const Value strengths = model_.linear("self_attn.b_proj", x, heads_, Bias::none);
    const Value read = model_.rms_norm("self_attn.o_norm", model_.delta_rule(rule, mixed, decays, strengths),
                                       epsilon_, head_width_);
    return model_.linear("self_attn.o_proj", model_.gate(read, project_by_low_rank("self_attn.g", x)),
                         x.width, Bias::none);
  }

 private:
  [[nodiscard]] uint32_t width() const { return heads_ * head_width_; }
  // Of the queries, the keys or the values.
  [[nodiscard]] uint32_t history_floats() const {
    return static_cast<uint32_t>(hybrid::history_floats(width(), taps_));
  }
  [[nodiscard]] uint64_t state_floats() const {
    return uint64_t{3} * history_floats() + width() * padded_width(head_width_);
  }

  [[nodiscard]] Value project_by_low_rank(const std::string& stem, Value x) const {
    return model_.linear(stem + "_b_proj", model_.linear(stem + "_a_proj", x, head_width_, Bias::none),
                         width(), Bias::none);
  }

  // The queries, keys and values side by side. transformers holds their three convolutions as one.
  [[nodiscard]] Value project_and_convolve(StateSlot slot, Value x) const {
    const bool is_fused = model_.has_any_under("self_attn.conv1d.");
    Value all;
    for (uint32_t index = 0; index < 3; ++index) {
      const std::string stem = fmt::format("self_attn.{}", "qkv"[index]);
      Value part = model_.linear(stem + "_proj", x, width(), Bias::none);
      if (!is_fused) {
        const WeightId weights = model_.declare_tensor(stem + "_conv1d.weight", {width(), 1, taps_});
        part = model_.append(Convolve{slot, weights, taps_, index * history_floats()}, {part}, width());
      }
      all = index == 0 ? part : model_.join(all, part, 1);
    }
    return is_fused ? model_.convolve(slot, "self_attn.conv1d", all, taps_) : all;
  }

  ModelBuilder& model_;
  Activation activation_;
  double epsilon_;
  float least_exponent_;
  uint32_t heads_ = 0;
  uint32_t head_width_ = 0;
  uint32_t taps_ = 0;
};

}  // namespace

Decoder::Sublayer kimi_delta_attention(const Config& config, ModelBuilder& model, const Decoder& decoder) {
  return KimiDeltaAttention(config, model, decoder);
}

}  // namespace snug
