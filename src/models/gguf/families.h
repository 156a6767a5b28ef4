#pragma once

#include "models/gguf/translation.h"

// What llama.cpp's converter does to each architecture.
namespace snug::gguf {

// The sizes and names of Llama, which most later models share.
void translate_like_llama(Translation& file, const char* model_type);
uint32_t count_layers(const Translation& file);
// As `rope_parameters` has them.
Json::Object take_rope(Translation& file, double usual_theta = 10000);
// For a family whose sliding layers turn as the others do.
void require_one_rope(const Translation& file);
// Each of their three matrices is stacked in one tensor.
void translate_experts(Translation& file);

void translate_llama(Translation& file);
void translate_qwen2(Translation& file);
void translate_qwen3(Translation& file);
void translate_phi3(Translation& file);
void translate_gemma2(Translation& file);
void translate_gemma3(Translation& file);

void translate_qwen3_moe(Translation& file);
void translate_gpt_oss(Translation& file);
void translate_deepseek(Translation& file);

void translate_qwen3_5(Translation& file);
void translate_qwen3_5_moe(Translation& file);

void translate_bloom(Translation& file);
void translate_gpt2(Translation& file);
void translate_gpt_neox(Translation& file);
void translate_t5(Translation& file);

}  // namespace snug::gguf
