// What llama.cpp's converter does to these architectures.

#include "models/deepseek/gguf.h"

#include "models/deepseek/family.h"
#include "models/gguf/like_llama.h"

namespace snug::gguf {
namespace {

constexpr double kLogistic = 2;  // Of `expert_gating_func`, where 0 means that it is not set.

// To a file that has been translated as DeepSeek-V3's.
void add_indexer(Translation& file, const char* model_type) {
  file.set("model_type", model_type);
  file.copy_sizes({{"attention.indexer.head_count", "index_n_heads"},
                   {"attention.indexer.key_length", "index_head_dim"},
                   {"attention.indexer.top_k", "index_topk"}});
  file.name_in_blocks("blk", "layers",
                      {{"indexer.attn_q_b", "self_attn.indexer.wq_b"},
                       {"indexer.attn_k", "self_attn.indexer.wk"},
                       {"indexer.k_norm", "self_attn.indexer.k_norm"},
                       {"indexer.proj", "self_attn.indexer.weights_proj"}});
}

}  // namespace

void require_logistic_scores(const Translation& file) {
  const double function = file.number("expert_gating_func", 0);
  if (function != 0 && function != kLogistic) file.refuse_unsupported("expert_gating_func");
}

void translate_routed_layers(Translation& file, uint32_t usual_groups, uint32_t usual_kept_groups) {
  translate_experts(file);
  file.set({{"first_k_dense_replace", file.number("leading_dense_block_count", 0)},
            {"routed_scaling_factor", file.number("expert_weights_scale", 1)},
            {"norm_topk_prob", file.flag("expert_weights_norm", false)},
            {"n_group", file.size("expert_group_count", usual_groups)},
            {"topk_group", file.size("expert_group_used_count", usual_kept_groups)}});
  file.copy_sizes({{"expert_shared_count", "n_shared_experts"}});
  file.name_in_blocks("blk", "layers",
                      {{"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"},
                       {"ffn_gate_shexp", "mlp.shared_experts.gate_proj"},
                       {"ffn_up_shexp", "mlp.shared_experts.up_proj"},
                       {"ffn_down_shexp", "mlp.shared_experts.down_proj"}});
}

void translate_latent_attention(Translation& file) {
  const uint32_t rotary_width =
      file.number("rope.dimension_count") == 0 ? 0 : file.size("rope.dimension_count");
  // Newer files cut kv_b by head into the keys' part, transposed, and the values'.
  const bool is_cut = file.has("attention.key_length_mla");
  const int64_t key_width = file.size(is_cut ? "attention.key_length_mla" : "attention.key_length");
  file.set({{"qk_rope_head_dim", rotary_width},
            {"qk_nope_head_dim", key_width - rotary_width},
            {"v_head_dim", file.size(is_cut ? "attention.value_length_mla" : "attention.value_length")},
            {"q_lora_rank",
             file.number("attention.q_lora_rank", 0) == 0 ? Json() : file.value("attention.q_lora_rank")}});
  file.copy_sizes({{"attention.kv_lora_rank", "kv_lora_rank"}});
  for (uint32_t layer = 0; is_cut && layer < file.size("block_count"); ++layer) {
    if (!file.has_tensor(in_block(layer, "attn_kv_a_mqa.weight"))) continue;
    for (const char* const part : {"attn_k_b.weight", "attn_v_b.weight"}) {
      std::vector<uint64_t>& shape = file.shape_in_block(layer, part);
      if (shape.size() == 3) shape = {shape[0] * shape[1], shape[2]};
    }
    file.drop_tensors_under(in_block(layer, "attn_kv_b."));
  }
  file.name_in_blocks("blk", "layers",
                      {{"attn_q_a", "self_attn.q_a_proj"},
                       {"attn_q_a_norm", "self_attn.q_a_layernorm"},
                       {"attn_q_b", "self_attn.q_b_proj"},
                       {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
                       {"attn_kv_a_norm", "self_attn.kv_a_layernorm"},
                       {"attn_kv_b", "self_attn.kv_b_proj"},
                       {"attn_k_b", "self_attn.k_b_proj"},
                       {"attn_v_b", "self_attn.v_b_proj"}});
}

// Kimi K2 and GLM-4.7-Flash have the same name there. So has DeepSeek-V2, which chooses its experts by
// softmax.
void translate_deepseek(Translation& file) {
  // GLM-4.7-Flash's files may not name the function, but only logistic scores come with a bias.
  const double function = file.number("expert_gating_func", 0);
  const bool has_bias = file.has_tensor(in_block(count_layers(file) - 1, "exp_probs_b.bias"));
  if (function != kLogistic && (function != 0 || !has_bias))
    file.refuse_value("expert_gating_func",
                      "as in DeepSeek-V2, which snug does not support. Use DeepSeek-V3 or R1.");
  translate_like_llama(file, "deepseek_v3");
  // Older files do not record the groups that V3 and R1 choose their experts from.
  const bool is_v3 = file.size("expert_count") == 256 && count_layers(file) == 61;
  translate_routed_layers(file, is_v3 ? 8 : 1, is_v3 ? 4 : 1);

  translate_latent_attention(file);
  Json::Object rope = take_rope(file);
  rope.emplace_back("partial_rotary_factor", 1);
  file.set({{"rope_parameters", std::move(rope)}, {"head_dim", file.size("rope.dimension_count")}});
}

void translate_deepseek_v32(Translation& file) {
  translate_deepseek(file);
  add_indexer(file, "deepseek_v32");
}

void translate_glm_moe_dsa(Translation& file) {
  translate_deepseek(file);
  add_indexer(file, "glm_moe_dsa");
  constexpr std::string_view kTypes = "attention.indexer.types";
  if (!file.has(kTypes)) {
    // The first files of GLM-5.2 do not say which layers share. llama.cpp tells them by their context.
    constexpr uint32_t kGlm52Context = 1U << 20;
    if (file.size("context_length") >= kGlm52Context)
      file.set({{"index_topk_freq", 4}, {"index_skip_topk_offset", 3}});
    return;
  }
  if (!file.value(kTypes).is_array()) file.refuse_unsupported(kTypes);
  Json::Array types;
  for (const Json& is_full : file.value(kTypes).array()) {
    if (!is_full.is_bool() && !is_full.is_number()) file.refuse_unsupported(kTypes);
    types.emplace_back((is_full.is_bool() ? is_full.boolean() : is_full.number() != 0) ? "full" : "shared");
  }
  file.set("indexer_types", std::move(types));
}

void translate_glm4_moe(Translation& file) {
  require_logistic_scores(file);
  translate_like_llama(file, "glm4_moe");
  translate_routed_layers(file, 1, 1);
  file.set(
      {{"rope_parameters", take_rope(file)}, {"use_qk_norm", file.has_tensor("blk.0.attn_q_norm.weight")}});
  file.name_in_blocks("blk", "layers", {{"post_attention_norm", "post_attention_layernorm"}});
}

void translate_minimax_m2(Translation& file) {
  require_logistic_scores(file);
  translate_like_llama(file, "minimax_m2");
  translate_experts(file);
  file.set("rope_parameters", take_rope(file));
  file.copy_if_present({{"expert_feed_forward_length", "intermediate_size"}});
  file.name_in_blocks("blk", "layers", {{"exp_probs_b.bias", "mlp.e_score_correction_bias"}});
}

}  // namespace snug::gguf
