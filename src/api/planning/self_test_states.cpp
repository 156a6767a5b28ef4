#include "api/planning/self_test_cases.h"

namespace snug {

std::vector<SelfTestCase> state_cases() {
  // The prompt goes round a recurrent kernel's ring of tokens, and is too long for spans to be shared out.
  return {{"with the delta rule",
           {{"model_type", "qwen3_5_text"},
            {"dtype", "float32"},
            {"hidden_size", 16},
            {"intermediate_size", 16},
            {"num_hidden_layers", 1},
            {"layer_types", Json::Array{"linear_attention"}},
            {"linear_num_key_heads", 1},
            {"linear_num_value_heads", 1},
            {"linear_key_head_dim", 128},
            {"linear_value_head_dim", 24},
            {"vocab_size", 48}},
           {36, 1}},
          {"with a selective scan",
           {{"model_type", "nemotron_h"},
            {"dtype", "float32"},
            {"hidden_size", 16},
            {"hybrid_override_pattern", "M"},
            {"num_hidden_layers", 1},
            {"mamba_num_heads", 1},
            {"mamba_head_dim", 24},
            {"n_groups", 1},
            {"vocab_size", 48}},
           {36, 1}},
          {"with latent attention",
           {{"model_type", "deepseek_v3"},
            {"dtype", "float16"},
            {"hidden_size", 16},
            {"intermediate_size", 16},
            {"num_hidden_layers", 1},
            {"num_attention_heads", 1},
            {"q_lora_rank", 16},
            {"kv_lora_rank", 80},
            {"qk_nope_head_dim", 16},
            {"qk_rope_head_dim", 8},
            {"v_head_dim", 16},
            {"vocab_size", 48}},
           {36, 1}}};
}

}  // namespace snug
