#pragma once

#include <string>
#include <string_view>

#include "models/architectures.h"

// The shapes of published models, as members of their configs. For tests that link snug_models.
namespace snug {

inline constexpr std::string_view kLlama1b =
    R"("model_type": "llama", "dtype": "bfloat16", "hidden_size": 2048, "intermediate_size": 8192,
       "num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256,
       "max_position_embeddings": 131072, "tie_word_embeddings": true)";
inline constexpr std::string_view kLlama8b =
    R"("model_type": "llama", "dtype": "bfloat16", "hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256,
       "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 8192)";
inline constexpr std::string_view kLlama70b =
    R"("model_type": "llama", "dtype": "bfloat16", "hidden_size": 8192, "intermediate_size": 28672,
       "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 128256,
       "max_position_embeddings": 131072)";
inline constexpr std::string_view kCodeLlama34bGptq =
    R"("model_type": "llama", "dtype": "float16", "hidden_size": 8192, "intermediate_size": 22016,
       "num_hidden_layers": 48, "num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 32000,
       "max_position_embeddings": 16384,
       "quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": true})";
inline constexpr std::string_view kGpt2 = R"("model_type": "gpt2")";
inline constexpr std::string_view kBloom7b =
    R"("model_type": "bloom", "dtype": "float16", "hidden_size": 4096, "n_layer": 30, "n_head": 32)";
inline constexpr std::string_view kPythia7b =
    R"("model_type": "gpt_neox", "dtype": "float16", "hidden_size": 4096, "intermediate_size": 16384,
       "num_hidden_layers": 32, "num_attention_heads": 32)";
inline constexpr std::string_view kFlanT5Xxl =
    R"("model_type": "t5", "d_model": 4096, "d_ff": 10240, "num_layers": 24, "num_heads": 64,
       "feed_forward_proj": "gated-gelu", "tie_word_embeddings": false)";
inline constexpr std::string_view kGemma4b =
    R"("model_type": "gemma3", "dtype": "bfloat16", "text_config": {"hidden_size": 2560, "intermediate_size": 10240,
       "num_hidden_layers": 34, "sliding_window": 1024})";
inline constexpr std::string_view kMixture30b =
    R"("model_type": "qwen3_moe", "dtype": "bfloat16", "num_hidden_layers": 48, "head_dim": 128)";
inline constexpr std::string_view kDeepSeekV3 =
    R"("model_type": "deepseek_v3", "dtype": "bfloat16", "max_position_embeddings": 163840)";
inline constexpr std::string_view kHybrid27b =
    R"("model_type": "qwen3_5", "text_config": {"dtype": "bfloat16", "hidden_size": 5120, "intermediate_size": 17408,
       "num_hidden_layers": 64, "num_attention_heads": 24, "linear_num_value_heads": 48})";

// `changes` are more members, which replace those with the same keys.
inline ModelDescription describe_shape(std::string_view members, std::string_view changes = "") {
  const std::string text =
      "{" + std::string(members) + (changes.empty() ? "" : ", ") + std::string(changes) + "}";
  const std::string path = "no-such-folder/config.json";
  Reporter silent;
  return describe_model(Config(Json::parse(text, path), path), nullptr, silent);
}

}  // namespace snug
