#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "checkpoint/config.h"
#include "graph/description.h"

namespace snug {

struct RopeSettings {
  Rope rope;
  uint32_t context_limit = 0;          // The config's own, or more where the scaling stretches it.
  uint32_t short_tokens = UINT32_MAX;  // See ModelDescription.
  double score_factor = 1;             // What DeepSeek multiplies attention's scores by.
};

// Where an architecture's older configs keep the settings, and what it takes for granted.
struct RopeDefaults {
  std::string_view theta_key = "rope_theta";
  std::string_view share_key = "partial_rotary_factor";
  double share = 1;  // Of each head's columns, that rotate.
  double theta = 10000;
  // For a config that has settings for each type of layer. The old spelling's are for full attention.
  std::string_view layer_type;
  std::string_view scaling;                   // As JSON, for a config that says nothing of it.
  bool knows_only_longrope = false;           // Which Phi-3's early configs call by other names.
  std::optional<uint32_t> trained_positions;  // Before any scaling. Otherwise all the config's positions.
};

// How much YaRN enlarges queries and keys for stretching the context by `factor`. The usual weight is 1.
double yarn_growth(double factor, double weight);

// Reads both spellings: `rope_theta` with `rope_scaling`, and `rope_parameters`.
RopeSettings read_rope(const Config& config, uint32_t head_width, uint32_t positions,
                       RopeDefaults defaults = {});

}  // namespace snug
