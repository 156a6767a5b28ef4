#pragma once

#include "models/family.h"

// DeepSeek, and the large mixtures that took after it.
namespace snug {

Family deepseek_family();

void build_deepseek_v3(const Config& config, ModelBuilder& model);
void build_deepseek_v32(const Config& config, ModelBuilder& model);
void build_deepseek_v4(const Config& config, ModelBuilder& model);
void build_glm4_moe(const Config& config, ModelBuilder& model);
void build_glm4_moe_lite(const Config& config, ModelBuilder& model);
void build_glm5_next(const Config& config, ModelBuilder& model);
void build_glm_moe_dsa(const Config& config, ModelBuilder& model);
void build_kimi_k25(const Config& config, ModelBuilder& model);
void build_minimax_m2(const Config& config, ModelBuilder& model);

namespace gguf {

void translate_deepseek(Translation& file);
void translate_deepseek_v32(Translation& file);
void translate_deepseek_v4(Translation& file);
void translate_glm4_moe(Translation& file);
void translate_glm5_next(Translation& file);
void translate_glm_moe_dsa(Translation& file);
void translate_minimax_m2(Translation& file);

}  // namespace gguf
}  // namespace snug
