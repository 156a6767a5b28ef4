#include "api/planning/self_test_cases.h"

namespace snug {

// In 16 bits, a sound GPU's rounding could tip the indexer's choice, so there it chooses every key.
std::vector<SelfTestCase> sparse_cases() {
  return {{"with compressed attention",
           {{"model_type", "deepseek_v4"},
            {"dtype", "float32"},
            {"hidden_size", 16},
            {"num_hidden_layers", 1},
            {"compress_ratios", Json::Array{4}},
            {"num_hash_layers", 0},
            {"num_attention_heads", 2},
            {"head_dim", 32},
            {"q_lora_rank", 16},
            {"o_groups", 1},
            {"o_lora_rank", 16},
            {"sliding_window", 5},
            {"index_n_heads", 4},
            {"index_head_dim", 16},
            {"index_topk", 2},
            {"n_routed_experts", 2},
            {"num_experts_per_tok", 2},
            {"moe_intermediate_size", 16},
            {"vocab_size", 48}},
           {22, 1}},
          {"with sparse attention",
           {{"model_type", "qwen4_text"},
            {"dtype", "float16"},
            {"hidden_size", 16},
            {"intermediate_size", 16},
            {"hc_lowrank", 8},
            {"num_hidden_layers", 1},
            {"full_attention_interval", 1},
            {"num_attention_heads", 2},
            {"num_key_value_heads", 1},
            {"head_dim", 32},
            {"indexer_n_heads", 4},
            {"indexer_head_dim", 32},
            {"indexer_budget", 256},
            {"vocab_size", 48}},
           {133, 1}}};
}

}  // namespace snug
