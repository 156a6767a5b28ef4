// What the GGUF files of Llama and its descendants share.

#include "models/gguf/like_llama.h"

#include <cmath>

#include "models/builder.h"
#include "models/rope.h"

namespace snug::gguf {
namespace {

uint32_t head_width(const Translation& file) {
  return file.size("attention.key_length",
                   std::max(file.size("embedding_length") / file.size("attention.head_count"), 1U));
}

// Converters write either of two settings under this key: `attention_factor`, which is the whole magnitude,
// or `attn_factor`, a multiplier that transformers and llama.cpp both ignore. Only the value can tell them
// apart. One is published as the usual magnitude itself, and the other as its inverse. Neither has any
// effect.
void check_yarn_magnitude(const Translation& file, double usual) {
  constexpr std::string_view kKey = "rope.scaling.yarn_attn_factor";
  const double value = file.number(kKey, usual);
  if (std::min(std::abs(value / usual - 1), std::abs(value * usual - 1)) < 1e-4) return;
  file.refuse_value(kKey,
                    "which snug does not support: converters write both YaRN's whole magnitude and a "
                    "multiplier there, and this may be either. Use the model's safetensors.");
}

void add_yarn(const Translation& file, double factor, Json::Object& rope) {
  // This key has mscale_all_dim, or for DeepSeek a tenth of it. mscale is not recorded: DeepSeek's is the
  // same, and Mistral's is 1.
  const double recorded = file.number("rope.scaling.yarn_log_multiplier", 0);
  const bool is_deepseek = file.has("attention.kv_lora_rank");
  const double below = is_deepseek ? 10 * recorded : recorded;
  const double above = is_deepseek && below != 0 ? below : 1;
  rope.insert(rope.end(), {{"mscale", above}, {"mscale_all_dim", below}});
  check_yarn_magnitude(file, yarn_growth(factor, above) / yarn_growth(factor, below));
  rope.emplace_back("original_max_position_embeddings",
                    file.size("rope.scaling.original_context_length", file.size("context_length")));
  for (const auto& [theirs, ours] : Translation::Pairs{{"rope.scaling.yarn_beta_fast", "beta_fast"},
                                                       {"rope.scaling.yarn_beta_slow", "beta_slow"},
                                                       {"rope.scaling.yarn_truncate", "truncate"}}) {
    if (file.has(theirs)) rope.emplace_back(ours, file.value(theirs));
  }
}

// Tensors hold what each frequency is divided by: Llama 3's one list, or Phi-3's two.
bool add_divisors(Translation& file, Json::Object& rope) {
  if (file.has_tensor("rope_freqs.weight")) {
    const Json divisors = file.take_numbers("rope_freqs.weight");
    rope.emplace_back("short_factor", divisors);
    rope.emplace_back("long_factor", divisors);
  } else if (file.has_tensor("rope_factors_long.weight")) {
    rope.emplace_back("short_factor", file.take_numbers("rope_factors_short.weight"));
    rope.emplace_back("long_factor", file.take_numbers("rope_factors_long.weight"));
    rope.emplace_back("original_max_position_embeddings", file.size("rope.scaling.original_context_length"));
  } else {
    return false;
  }
  rope.emplace_back("rope_type", "longrope");
  rope.emplace_back("attention_factor", file.number("rope.scaling.attn_factor", 1));
  return true;
}

}  // namespace

Json::Object take_rope(Translation& file, double usual_theta) {
  Json::Object rope{{"rope_theta", file.number("rope.freq_base", usual_theta)}};
  const uint32_t width = head_width(file);
  // The quarter keeps rounding from losing a column.
  const uint32_t turning = file.size("rope.dimension_count", width);
  rope.emplace_back("partial_rotary_factor", turning == width ? 1 : (turning + 0.25) / width);
  const double factor = file.number("rope.scaling.factor", file.number("rope.scale_linear", 0));
  const std::string type = file.text("rope.scaling.type", "linear");
  const bool is_scaled = type != "none" && factor != 0 && factor != 1;
  if (add_divisors(file, rope)) {
    if (is_scaled && type != "longrope") file.refuse_unsupported("rope.scaling.factor");
  } else if (file.number("rope.scaling.attn_factor", 1) != 1) {
    file.refuse_unsupported("rope.scaling.attn_factor");
  } else if (is_scaled) {
    if (type != "linear" && type != "yarn") file.refuse_unsupported("rope.scaling.type");
    rope.emplace_back("rope_type", type);
    rope.emplace_back("factor", factor);
    if (type == "yarn") add_yarn(file, factor, rope);
  }
  return rope;
}

void require_one_rope(const Translation& file) {
  if (file.has("rope.freq_base_swa") &&
      file.number("rope.freq_base_swa") != file.number("rope.freq_base", 10000))
    file.refuse_unsupported("rope.freq_base_swa");
}

// The last blocks may be a head that drafts further tokens.
uint32_t count_layers(const Translation& file) {
  const uint32_t blocks = file.size("block_count");
  if (blocks > ModelBuilder::kMostLayers)
    file.refuse_value("block_count", "which is beyond the limit. Download the file again.");
  const double drafting = file.number("nextn_predict_layers", 0);
  if (drafting < 0 || drafting >= blocks) file.refuse_unsupported("nextn_predict_layers");
  const uint32_t layers = blocks - static_cast<uint32_t>(drafting);
  // Some files of DeepSeek-V4 count such a head though they have none.
  const bool lacks_head = file.has_tensor(in_block(layers, "hc_attn_fn.weight")) &&
                          !file.has_tensor(in_block(layers, "nextn.eh_proj.weight"));
  return lacks_head ? blocks : layers;
}

namespace {

// Of the blocks that draft, only the first is ever read.
void keep_mtp_block_if_read(Translation& file, std::string_view model_type) {
  constexpr std::string_view kReaders[] = {"deepseek_v3", "glm4_moe", "qwen3_5_text", "qwen3_next"};
  const uint32_t layers = count_layers(file);
  const bool keeps = std::ranges::count(kReaders, model_type) > 0 &&
                     file.has_tensor(in_block(layers, "nextn.eh_proj.weight"));
  for (uint32_t block = layers + (keeps ? 1 : 0); block < file.size("block_count"); ++block)
    file.drop_tensors_under(in_block(block, ""));
  if (!keeps) return;
  file.name_in_blocks("blk", "layers",
                      {{"nextn.eh_proj", "eh_proj"},
                       {"nextn.enorm", "enorm"},
                       {"nextn.hnorm", "hnorm"},
                       {"nextn.shared_head_norm", "shared_head.norm"}});
}

}  // namespace

void translate_like_llama(Translation& file, const char* model_type) {
  // A family that takes a list with a size for each layer has read it by now.
  const auto is_left_to_us = [&](std::string_view key) {
    return !file.was_read(key) || !file.value(key).is_array();
  };
  if (is_left_to_us("attention.head_count_kv"))
    file.set("num_key_value_heads", file.size("attention.head_count_kv", file.size("attention.head_count")));
  const uint32_t layers = count_layers(file);
  keep_mtp_block_if_read(file, model_type);
  file.set({{"model_type", model_type},
            {"num_hidden_layers", layers},
            {"head_dim", head_width(file)},
            {"attention_bias", file.has_tensor("blk.0.attn_q.bias")},
            {"rms_norm_eps", file.number("attention.layer_norm_rms_epsilon")}});
  file.copy_sizes({{"embedding_length", "hidden_size"},
                   {"attention.head_count", "num_attention_heads"},
                   {"context_length", "max_position_embeddings"}});
  if (is_left_to_us("feed_forward_length") &&
      (file.value("feed_forward_length").is_array() || file.number("feed_forward_length", 0) != 0))
    file.copy_sizes({{"feed_forward_length", "intermediate_size"}});
  file.name({{"token_embd", "embed_tokens"}, {"output_norm", "norm"}});
  file.name_in_blocks("blk", "layers",
                      {{"attn_norm", "input_layernorm"},
                       {"attn_q", "self_attn.q_proj"},
                       {"attn_k", "self_attn.k_proj"},
                       {"attn_v", "self_attn.v_proj"},
                       {"attn_q_norm", "self_attn.q_norm"},
                       {"attn_k_norm", "self_attn.k_norm"},
                       {"attn_output", "self_attn.o_proj"},
                       {"ffn_norm", "post_attention_layernorm"},
                       {"ffn_gate", "mlp.gate_proj"},
                       {"ffn_up", "mlp.up_proj"},
                       {"ffn_down", "mlp.down_proj"}});
}

void translate_experts(Translation& file) {
  file.copy_sizes({{"expert_count", "num_local_experts"}, {"expert_used_count", "num_experts_per_tok"}});
  file.copy_if_present({{"expert_feed_forward_length", "moe_intermediate_size"}});
  file.name_in_blocks("blk", "layers",
                      {{"ffn_gate_inp", "mlp.gate"},
                       {"ffn_gate_exps.weight", "mlp.experts.gate_proj"},
                       {"ffn_up_exps.weight", "mlp.experts.up_proj"},
                       {"ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"},
                       {"ffn_down_exps.weight", "mlp.experts.down_proj"}});
}

}  // namespace snug::gguf
