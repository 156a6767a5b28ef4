#pragma once

#include "models/decoder.h"

namespace snug {

// What a config means by leaving a key out.
struct RoutedDefaults {
  uint32_t experts = 256;
  uint32_t chosen = 8;
  uint32_t inner_width = 2048;
  uint32_t groups = 1;
  uint32_t kept_groups = 1;
  double factor = 2.5;
};

// For each layer, which of the names the list under `key` gives it. The list may go on beyond the layers.
std::vector<size_t> read_layer_types(const Config& config, std::string_view key, uint32_t layers,
                                     std::initializer_list<std::string_view> names);

// Whether each layer has a plain MLP in place of experts.
std::vector<bool> leading_dense_layers(const Decoder& decoder, uint32_t count);
// The same by `mlp_layer_types`, if the config has it.
std::vector<bool> listed_dense_layers(const Config& config, const Decoder& decoder, uint32_t usual_count);

// DeepSeek-V3's feed-forward layers: experts chosen by biased logistic scores, beside shared ones. The result
// borrows `model` and `decoder`.
Decoder::Sublayer routed_layers(const Config& config, ModelBuilder& model, Decoder& decoder,
                                const RoutedDefaults& defaults, std::vector<bool> is_dense);

// Those after the last were trained to guess further tokens, and are no part of the answer.
void pass_over_prediction_layers(const Config& config, ModelBuilder& model, const Decoder& decoder);
// Decoder::build(), with the first of those as its multi-token prediction layer.
void build_with_mtp(const Config& config, ModelBuilder& model, Decoder& decoder,
                    const Decoder::Sublayer& attention, const Decoder::Sublayer& feed_forward);

}  // namespace snug
