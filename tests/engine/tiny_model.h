#pragma once

#include <atomic>
#include <string_view>
#include <vector>

#include "engine/runner.h"
#include "support/random.h"

namespace snug {

// Between them, these use every operation, both stored orders, every float encoding and both sorts of codes.
inline constexpr std::string_view kTinyLlama =
    R"("model_type": "llama", "dtype": "bfloat16", "hidden_size": 36, "intermediate_size": 70, "vocab_size": 99,
       "num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2)";
inline constexpr std::string_view kTinyGptq =
    R"("model_type": "gpt_neox", "dtype": "float16", "hidden_size": 32, "intermediate_size": 288,
       "vocab_size": 50, "num_hidden_layers": 2, "num_attention_heads": 2,
       "quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": true})";
inline constexpr std::string_view kTinyAwq =
    R"("model_type": "bloom", "dtype": "float16", "hidden_size": 64, "vocab_size": 50, "n_layer": 1, "n_head": 4,
       "quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 32})";
inline constexpr std::string_view kTinyGpt2 =
    R"("model_type": "gpt2", "n_embd": 21, "n_head": 3, "n_layer": 2, "vocab_size": 67, "n_positions": 256)";
inline constexpr std::string_view kTinyT5 =
    R"("model_type": "t5", "d_model": 24, "d_kv": 7, "d_ff": 40, "num_layers": 2, "num_heads": 3,
       "vocab_size": 50, "feed_forward_proj": "gated-gelu")";
inline constexpr std::string_view kTinyGptOss =
    R"("model_type": "gpt_oss", "dtype": "bfloat16", "hidden_size": 20, "intermediate_size": 18, "vocab_size": 50,
       "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6,
       "sliding_window": 5, "num_local_experts": 5, "num_experts_per_tok": 2)";
inline constexpr std::string_view kTinyDeepSeek =
    R"("model_type": "deepseek_v3", "dtype": "float16", "hidden_size": 20, "intermediate_size": 24, "vocab_size": 50,
       "num_hidden_layers": 2, "first_k_dense_replace": 1, "num_attention_heads": 3, "q_lora_rank": 10,
       "kv_lora_rank": 19, "qk_nope_head_dim": 11, "qk_rope_head_dim": 4, "v_head_dim": 9, "n_routed_experts": 6,
       "n_group": 3, "topk_group": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 12)";
inline constexpr std::string_view kTinyHybrid =
    R"("model_type": "qwen3_5_moe_text", "hidden_size": 16, "vocab_size": 50, "num_hidden_layers": 2,
       "layer_types": ["full_attention", "linear_attention"], "num_attention_heads": 2, "num_key_value_heads": 1,
       "head_dim": 8, "linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 5,
       "linear_value_head_dim": 7, "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 14,
       "shared_expert_intermediate_size": 9)";
inline constexpr std::string_view kTinyGemma =
    R"("model_type": "gemma2", "dtype": "float16", "hidden_size": 24, "intermediate_size": 40, "vocab_size": 50,
       "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 12,
       "query_pre_attn_scalar": 1, "sliding_window": 7, "attn_logit_softcapping": 1, "final_logit_softcapping": 2)";
inline constexpr std::string_view kTinyLongRope =
    R"("model_type": "phi3", "hidden_size": 24, "intermediate_size": 40, "vocab_size": 50, "num_hidden_layers": 2,
       "num_attention_heads": 3, "max_position_embeddings": 256, "original_max_position_embeddings": 90,
       "partial_rotary_factor": 0.75,
       "rope_scaling": {"type": "longrope", "short_factor": [1, 1.1, 1.2], "long_factor": [3, 5, 7]})";
inline constexpr std::string_view kTinyShapes[] = {kTinyLlama, kTinyGptq,   kTinyAwq,      kTinyGpt2,
                                                   kTinyT5,    kTinyGptOss, kTinyDeepSeek, kTinyHybrid};

inline constexpr Workload kTinyWorkload = {.context_tokens = 64,
                                           .encoder_tokens = 48,
                                           .decoder_tokens = 64,
                                           .concurrency = 3,
                                           .logit_rows = 16,
                                           .pass_rows = 48};

// One row's logits.
inline std::span<float> logits_of(Runner& runner, PassId pass, size_t row) {
  return runner.result(pass, row, {Query::Kind::values}).values;
}

// Random weights, at odd offsets of two files in memory whose reads can be made to fail.
struct TinyModel {
  static constexpr uint64_t kNever = UINT64_MAX;

  explicit TinyModel(std::string_view shape);
  TinyModel(ModelDescription model, uint64_t seed);

  // They borrow this object.
  [[nodiscard]] WeightFiles open();
  // With tiles so small that each matrix has several, and about this share of them resident.
  [[nodiscard]] ModelPlan plan(uint32_t resident_percent, const Workload& workload = kTinyWorkload,
                               Packing packing = Packing::never) const;
  [[nodiscard]] std::vector<TokenId> random_tokens(size_t count, Random& random) const;

  ModelDescription description;
  std::vector<std::byte> files[2];
  std::atomic<uint64_t> read_count = 0;
  std::atomic<uint64_t> read_bytes = 0;
  // The reads numbered from the first up to the second fail.
  std::atomic<uint64_t> first_failing_read = kNever;
  std::atomic<uint64_t> end_of_failing_reads = kNever;
};

}  // namespace snug
