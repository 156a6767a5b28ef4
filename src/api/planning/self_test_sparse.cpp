#include "api/planning/self_test_cases.h"

namespace snug {

std::vector<SelfTestCase> sparse_cases() {
  const auto qwen4 = [](const char* dtype, uint32_t chosen_tokens, uint32_t tokens) {
    return SelfTestCase{fmt::format("with sparse attention in {}", dtype),
                        {{"model_type", "qwen4_text"},
                         {"dtype", dtype},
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
                         {"indexer_budget", chosen_tokens},
                         {"vocab_size", 48}},
                        {tokens, 1}};
  };
  // In 16 bits, a sound GPU's rounding could tip the indexer's choice, so there it chooses every key.
  return {qwen4("float32", 8, 22), qwen4("float16", 256, 133)};
}

}  // namespace snug
