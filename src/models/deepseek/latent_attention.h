#pragma once

#include "models/decoder.h"
#include "models/sparse.h"

namespace snug {

// What a config means by leaving a key out.
struct LatentDefaults {
  uint32_t query_rank = 1536;
  uint32_t plain_width = 128;
  uint32_t value_width = 128;
  bool always_interleaves = false;   // The architecture then has no `rope_interleave`.
  uint32_t rotary_width = 64;        // If 0, the config may say 0 too, and nothing is then rotated.
  bool norms_follow_config = false;  // Those of the latents.
};

// For sparse attention: chooses the keys that each token of a layer attends to.
using Indexer = std::function<KeyChoice(uint32_t layer, Value x, Value query_latent)>;

// For a flag that is on where it is left out, but off where it is null.
bool is_on_unless_null(const Config& config, std::string_view key);

// DeepSeek's multi-head latent attention. Sets the context limit too. The result borrows `model`.
Decoder::Sublayer latent_attention(const Config& config, ModelBuilder& model, Decoder& decoder,
                                   const LatentDefaults& defaults, Indexer indexer = {});

}  // namespace snug
