// What llama.cpp's converter does to DeepSeek-V4 and GLM-5.3.

#include <algorithm>

#include "base/error.h"
#include "models/deepseek/family.h"
#include "models/deepseek/gguf.h"
#include "models/gguf/like_llama.h"

namespace snug::gguf {
namespace {

// The file has a limit for each layer's routed experts, and another for its shared ones.
void translate_limit(Translation& file) {
  const Json& routed = file.value("swiglu_clamp_exp");
  const Json limit = routed.is_array() && !routed.array().empty() ? routed.array()[0] : routed;
  if (!limit.is_number()) file.refuse_unsupported("swiglu_clamp_exp");
  const auto is_same = [&](const Json& item) { return item.is_number() && item.number() == limit.number(); };
  for (const std::string_view key : {"swiglu_clamp_exp", "swiglu_clamp_shexp"}) {
    const Json& value = file.value(key);
    if (value.is_array() ? !std::ranges::all_of(value.array(), is_same) : file.has(key) && !is_same(value))
      file.refuse_unsupported(key);
  }
  file.set("swiglu_limit", limit);
}

void translate_shared_parts(Translation& file) {
  translate_routed_layers(file, 1, 1);
  translate_limit(file);
  file.set("hc_eps", file.number("hyper_connection.epsilon"));
  file.copy_sizes({{"hyper_connection.count", "hc_mult"},
                   {"hyper_connection.sinkhorn_iterations", "hc_sinkhorn_iters"},
                   {"attention.q_lora_rank", "q_lora_rank"},
                   {"attention.indexer.head_count", "index_n_heads"},
                   {"attention.indexer.key_length", "index_head_dim"},
                   {"attention.indexer.top_k", "index_topk"}});
  for (const char* const part : {"attn", "ffn"}) {
    for (const char* const kind : {"fn", "base", "scale"}) {
      const std::string name = fmt::format("hc_{}_{}", part, kind);
      file.name_in_blocks("blk", "layers", {{name + ".weight", name}});
    }
  }
  file.name_in_blocks(
      "blk", "layers",
      {{"indexer.attn_q_b", "self_attn.indexer.wq_b"}, {"indexer.proj", "self_attn.indexer.weights_proj"}});
}

// One name for each layer, by whether the file's list has a zero or false there.
Json name_layers(const Translation& file, std::string_view key, const char* if_zero, const char* otherwise) {
  const Json& list = file.value(key);
  if (!list.is_array()) file.refuse_unsupported(key);
  Json::Array names;
  for (const Json& item : list.array())
    names.emplace_back(
        (item.is_bool() ? !item.boolean() : item.is_number() && item.number() == 0) ? if_zero : otherwise);
  names.resize(count_layers(file));
  return names;
}

}  // namespace

void translate_deepseek_v4(Translation& file) {
  constexpr double kRootOfSoftplus = 4;
  if (file.number("expert_gating_func", kRootOfSoftplus) != kRootOfSoftplus)
    file.refuse_unsupported("expert_gating_func");
  translate_like_llama(file, "deepseek_v4");
  translate_shared_parts(file);
  file.set({{"rope_parameters", take_rope(file)},
            {"rope_theta", file.number("rope.freq_base", 10000)},
            {"compress_rope_theta", file.number("attention.compress_rope_freq_base")},
            {"compress_ratios", file.value("attention.compress_ratios")},
            {"num_hash_layers", file.number("hash_layer_count")}});
  file.copy_sizes({{"rope.dimension_count", "qk_rope_head_dim"},
                   {"attention.sliding_window", "sliding_window"},
                   {"attention.output_group_count", "o_groups"},
                   {"attention.output_lora_rank", "o_lora_rank"}});
  file.name({{"output_hc_fn.weight", "hc_head_fn"},
             {"output_hc_base.weight", "hc_head_base"},
             {"output_hc_scale.weight", "hc_head_scale"}});
  for (uint32_t layer = 0; layer < count_layers(file); ++layer) {
    file.drop_tensors_under(in_block(layer, "exp_probs_b_vl."));  // For the tokens of images.
    std::vector<uint64_t>& shape = file.shape_in_block(layer, "attn_output_a.weight");
    if (shape.size() == 3) shape = {shape[0] * shape[1], shape[2]};
  }
  file.name_in_blocks("blk", "layers",
                      {{"attn_sinks.weight", "self_attn.sinks"},
                       {"attn_q_a", "self_attn.wq_a"},
                       {"attn_q_a_norm", "self_attn.q_norm"},
                       {"attn_q_b", "self_attn.wq_b"},
                       {"attn_kv", "self_attn.wkv"},
                       {"attn_kv_a_norm", "self_attn.kv_norm"},
                       {"attn_output_a", "self_attn.wo_a"},
                       {"attn_output_b", "self_attn.wo_b"},
                       {"attn_compressor_kv", "self_attn.compressor.wkv"},
                       {"attn_compressor_gate", "self_attn.compressor.wgate"},
                       {"attn_compressor_ape.weight", "self_attn.compressor.ape"},
                       {"attn_compressor_norm", "self_attn.compressor.norm"},
                       {"indexer_compressor_kv", "self_attn.indexer.compressor.wkv"},
                       {"indexer_compressor_gate", "self_attn.indexer.compressor.wgate"},
                       {"indexer_compressor_ape.weight", "self_attn.indexer.compressor.ape"},
                       {"indexer_compressor_norm", "self_attn.indexer.compressor.norm"},
                       {"ffn_gate_tid2eid.weight", "mlp.gate.tid2eid"}});
}

void translate_glm5_next(Translation& file) {
  require_logistic_scores(file);
  file.set("layer_types",
           name_layers(file, "attention.head_count_kv", "linear_attention", "indexed_attention"));
  translate_like_llama(file, "glm5_next_text");
  translate_latent_attention(file);
  translate_shared_parts(file);
  if (file.has("attention.indexer.types"))
    file.set("indexer_types", name_layers(file, "attention.indexer.types", "shared", "full"));
  file.set({{"index_kpool_always_select_tail", file.flag("attention.indexer.kpool_select_tail", true)},
            {"linear_lower_bound", file.value("kda.gate_lower_bound")}});
  file.copy_sizes({{"attention.indexer.kpool", "index_kpool"},
                   {"attention.head_count", "linear_num_heads"},
                   {"kda.head_dim", "linear_head_dim"},
                   {"ssm.conv_kernel", "linear_conv_kernel_dim"}});
  for (uint32_t layer = 0; layer < count_layers(file); ++layer) {
    for (const char* const name : {"ssm_conv1d_q.weight", "ssm_conv1d_k.weight", "ssm_conv1d_v.weight"}) {
      if (!file.has_tensor(in_block(layer, name))) continue;
      std::vector<uint64_t>& shape = file.shape_in_block(layer, name);
      if (shape.size() == 4 && shape[0] == 1) shape.erase(shape.begin());
    }
  }
  file.name_in_blocks("blk", "layers",
                      {{"ssm_conv1d_q", "self_attn.q_conv1d"},
                       {"ssm_conv1d_k", "self_attn.k_conv1d"},
                       {"ssm_conv1d_v", "self_attn.v_conv1d"},
                       {"ssm_f_a", "self_attn.f_a_proj"},
                       {"ssm_f_b", "self_attn.f_b_proj"},
                       {"ssm_g_a", "self_attn.g_a_proj"},
                       {"ssm_g_b", "self_attn.g_b_proj"},
                       {"ssm_beta", "self_attn.b_proj"},
                       {"ssm_a", "self_attn.rates"},
                       {"ssm_dt.bias", "self_attn.dt_bias"},
                       {"ssm_norm", "self_attn.o_norm"},
                       {"indexer.attn_k", "self_attn.indexer.wk"},
                       {"indexer.k_norm", "self_attn.indexer.k_norm"},
                       {"indexer_compressor_gate.weight", "self_attn.indexer.index_kpool_compress_gate"},
                       {"indexer_compressor_ape.weight", "self_attn.indexer.index_kpool_compress_ape"}});
}

}  // namespace snug::gguf
