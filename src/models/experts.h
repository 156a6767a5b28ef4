#pragma once

#include <string_view>

#include "models/builder.h"

namespace snug {

// A layer's experts as its config has them.
struct ExpertShape {
  uint32_t count = 0;
  uint32_t inner_width = 0;
  Activation activation = Activation::silu;
  Routing routing;
  // As gpt-oss has them: with biases, the inputs first in a stacked tensor, and fused rows alternating.
  bool is_like_gpt_oss = false;
  bool stacks_inputs_first = false;  // In a stacked tensor with gate and up fused, as Llama 4 has them.
  bool has_gate = true;              // Otherwise the activation's two inputs are both what `up` gives.
  bool weighs_inputs = false;
  float limit = 0;  // See Activate.
};

// Reads how many there are, under `count_key`, and how many a token chooses.
ExpertShape read_experts(const Config& config, std::string_view count_key, uint32_t usual_count,
                         uint32_t usual_chosen);

// Finds the experts under `scope`: a layer for each matrix, or stacked, with gate and up fused or apart.
Value add_experts(ModelBuilder& model, std::string_view scope, const ExpertShape& shape, Value x,
                  Value scores);

}  // namespace snug
