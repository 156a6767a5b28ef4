#pragma once

#include "models/gguf/translation.h"

// The parts that this family's GGUF files share.
namespace snug::gguf {

void require_logistic_scores(const Translation& file);
// DeepSeek-V3's feed-forward layers.
void translate_routed_layers(Translation& file, uint32_t usual_groups, uint32_t usual_kept_groups);
// Its sizes and tensors, in the layers that have it, but not its RoPE.
void translate_latent_attention(Translation& file);

}  // namespace snug::gguf
