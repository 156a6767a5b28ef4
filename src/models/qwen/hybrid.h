#pragma once

#include "models/decoder.h"

// What Qwen3-Next, Qwen3.5 and Qwen4 share. Most layers have a Gated DeltaNet in place of attention.
namespace snug::qwen {

// How a DeltaNet's input projections are stored.
enum class Projections { apart, fused_by_key_head };

struct DeltaNetOptions {
  Projections projections = Projections::apart;
  bool has_logistic_gates = false;  // On its output, in place of SiLU.
  uint64_t least_floats = 0;        // Of a recurrent slot.
};

class DeltaNet {
 public:
  // Borrows the first three.
  DeltaNet(const Config& config, ModelBuilder& model, const Decoder& decoder, const DeltaNetOptions& options);

  [[nodiscard]] StateSlot add_slot() const { return model_.add_state({.recurrent_floats = state_floats_}); }
  Value operator()(Value x) const;

 private:
  const Config& config_;
  ModelBuilder& model_;
  const Decoder& decoder_;
  DeltaNetOptions options_;
  uint32_t key_heads_;
  uint32_t heads_;
  uint32_t key_width_;
  uint32_t value_width_;
  uint32_t taps_;
  uint32_t mixed_width_;
  uint32_t history_floats_ = 0;
  uint32_t state_floats_ = 0;
};

// How the scales of most norms are stored.
VectorForm norm_form(const Config& config);

// The projections around `attend`, whose result is gated.
Value gated_attention(ModelBuilder& model, const Decoder& decoder, Value x,
                      const std::function<Value(Value queries, Value keys, Value values)>& attend);

void build_hybrid(const Config& config, ModelBuilder& model, Decoder& decoder, Projections projections,
                  const Decoder::Sublayer& feed_forward);

}  // namespace snug::qwen
