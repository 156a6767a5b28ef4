#pragma once

#include "models/family.h"

// Llama, and those that differ little from it.
namespace snug {

Family llama_family();

void build_gpt_oss(const Config& config, ModelBuilder& model);
void build_idefics3(const Config& config, ModelBuilder& model);
void build_llama(const Config& config, ModelBuilder& model);
void build_llama4(const Config& config, ModelBuilder& model);
void build_ministral3(const Config& config, ModelBuilder& model);
void build_mistral(const Config& config, ModelBuilder& model);
void build_mixtral(const Config& config, ModelBuilder& model);
void build_muse_glimmer(const Config& config, ModelBuilder& model);
void build_olmo2(const Config& config, ModelBuilder& model);
void build_olmo3(const Config& config, ModelBuilder& model);
void build_phi3(const Config& config, ModelBuilder& model);
void build_smollm3(const Config& config, ModelBuilder& model);

namespace gguf {

void translate_gpt_oss(Translation& file);
void translate_llama(Translation& file);
void translate_llama4(Translation& file);
void translate_mistral3(Translation& file);
void translate_muse_glimmer(Translation& file);
void translate_olmo2(Translation& file);
void translate_phi3(Translation& file);
void translate_smollm3(Translation& file);

}  // namespace gguf
}  // namespace snug
