#include "api/planning/self_test_cases.h"

namespace snug {

std::vector<SelfTestCase> state_cases() {
  // A prompt goes round the ring of prepared tokens, and then one token starts from what it left.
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
           {36, 1}}};
}

}  // namespace snug
