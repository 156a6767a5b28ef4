#pragma once

#include "models/family.h"

// The architectures from before Llama.
namespace snug {

Family early_family();

void build_bloom(const Config& config, ModelBuilder& model);
void build_gpt2(const Config& config, ModelBuilder& model);
void build_gpt_neox(const Config& config, ModelBuilder& model);
void build_t5(const Config& config, ModelBuilder& model);

// T5's, for PositionBias::buckets.
std::vector<uint32_t> relative_buckets(uint32_t count, uint32_t farthest, bool looks_ahead);

namespace gguf {

void translate_bloom(Translation& file);
void translate_gpt2(Translation& file);
void translate_gpt_neox(Translation& file);
void translate_t5(Translation& file);

}  // namespace gguf
}  // namespace snug
