#pragma once

#include "models/family.h"

// Alibaba's Qwen.
namespace snug {

Family qwen_family();

void build_qwen2(const Config& config, ModelBuilder& model);
void build_qwen2_vl(const Config& config, ModelBuilder& model);
void build_qwen3(const Config& config, ModelBuilder& model);
void build_qwen3_5(const Config& config, ModelBuilder& model);
void build_qwen3_5_moe(const Config& config, ModelBuilder& model);
void build_qwen3_moe(const Config& config, ModelBuilder& model);
void build_qwen3_next(const Config& config, ModelBuilder& model);
void build_qwen3_vl(const Config& config, ModelBuilder& model);
void build_qwen3_vl_moe(const Config& config, ModelBuilder& model);
void build_qwen4(const Config& config, ModelBuilder& model);
void build_qwen4_moe(const Config& config, ModelBuilder& model);

namespace gguf {

void translate_qwen2(Translation& file);
void translate_qwen3(Translation& file);
void translate_qwen3_5(Translation& file);
void translate_qwen3_5_moe(Translation& file);
void translate_qwen3_moe(Translation& file);
void translate_qwen3_next(Translation& file);
void translate_qwen4(Translation& file);

}  // namespace gguf
}  // namespace snug
