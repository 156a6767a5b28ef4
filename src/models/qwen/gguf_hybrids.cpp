// Qwen3-Next, Qwen3.5 and Qwen4. The converter adds the one to the norms' scales, and stores each rate of
// decay as it is used. From Qwen3.5 on it also orders the heads of values so that those of keys take turns.

#include "base/error.h"
#include "models/gguf/like_llama.h"
#include "models/qwen/family.h"

namespace snug::gguf {
namespace {

void reshape_delta_net(Translation& file, uint32_t layer) {
  std::vector<uint64_t>& taps = file.shape_in_block(layer, "ssm_conv1d.weight");
  if (taps.size() == 2) taps = {taps[0], 1, taps[1]};
  // The newest files join the projections that share an input.
  file.split_if_present(in_block(layer, "attn_qkv_gate.weight"), taps[0], in_block(layer, "attn_qkv.weight"),
                        in_block(layer, "attn_gate.weight"));
  file.split_if_present(in_block(layer, "ssm_beta_alpha.weight"), file.size("ssm.time_step_rank"),
                        in_block(layer, "ssm_beta.weight"), in_block(layer, "ssm_alpha.weight"));
}

void translate_layers(Translation& file, const char* model_type) {
  translate_like_llama(file, model_type);
  Json::Array types;
  for (uint32_t layer = 0; layer < count_layers(file); ++layer) {
    const bool recurs = file.has_tensor(in_block(layer, "ssm_conv1d.weight"));
    types.emplace_back(recurs ? "linear_attention" : "full_attention");
    if (recurs) reshape_delta_net(file, layer);
  }
  file.set({{"rope_parameters", take_rope(file)},
            {"layer_types", std::move(types)},
            {"linear_value_head_dim", file.size("ssm.inner_size") / file.size("ssm.time_step_rank")},
            {"norms_include_one", true}});
  file.copy_sizes({{"ssm.conv_kernel", "linear_conv_kernel_dim"},
                   {"ssm.state_size", "linear_key_head_dim"},
                   {"ssm.group_count", "linear_num_key_heads"},
                   {"ssm.time_step_rank", "linear_num_value_heads"}});
  file.name_in_blocks("blk", "layers",
                      {{"post_attention_norm", "post_attention_layernorm"},
                       {"attn_qkv", "linear_attn.in_proj_qkv"},
                       {"attn_gate", "linear_attn.in_proj_z"},
                       {"ssm_alpha", "linear_attn.in_proj_a"},
                       {"ssm_beta", "linear_attn.in_proj_b"},
                       {"ssm_conv1d", "linear_attn.conv1d"},
                       {"ssm_a", "linear_attn.rates"},
                       {"ssm_dt.bias", "linear_attn.dt_bias"},
                       {"ssm_norm", "linear_attn.norm"},
                       {"ssm_out", "linear_attn.out_proj"}});
}

void translate_mixtures(Translation& file) {
  translate_experts(file);
  file.copy_sizes({{"expert_shared_feed_forward_length", "shared_expert_intermediate_size"}});
  constexpr std::string_view kGate = "ffn_gate_inp_shexp.weight";
  for (uint32_t layer = 0; layer < count_layers(file) || file.has_tensor(in_block(layer, kGate)); ++layer) {
    std::vector<uint64_t>& shape = file.shape_in_block(layer, kGate);
    if (shape.size() == 1) shape = {1, shape[0]};
  }
  file.name_in_blocks("blk", "layers",
                      {{"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
                       {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
                       {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
                       {"ffn_down_shexp", "mlp.shared_expert.down_proj"}});
}

void translate_gated_residual(Translation& file) {
  file.copy_sizes({{"hyper_connection.count", "hc_count"}, {"hyper_connection.low_rank", "hc_lowrank"}});
  for (const auto& [theirs, ours] :
       Translation::Pairs{{"hc_attn", "attn_hyper_connection"}, {"hc_ffn", "mlp_hyper_connection"}}) {
    const auto their = [stem = theirs](std::string_view part) { return fmt::format("{}_{}", stem, part); };
    const auto our = [stem = ours](std::string_view part) { return fmt::format("{}.{}", stem, part); };
    for (uint32_t layer = 0; layer < count_layers(file); ++layer) {
      file.split_if_present(in_block(layer, their("down_inject.weight")),
                            file.size("hyper_connection.low_rank"), in_block(layer, their("down.weight")),
                            in_block(layer, their("inject.weight")));
    }
    file.name_in_blocks("blk", "layers",
                        {{their("norm"), our("hc_norm")},
                         {their("down"), our("input_mix_weight_down")},
                         {their("up"), our("input_mix_weight_up")},
                         {their("inject"), our("block_inject_weight")}});
  }
  file.name({{"output_hc_norm", "hyper_connection_mixer.hc_norm"},
             {"output_hc_down", "hyper_connection_mixer.input_mix_weight_down"},
             {"output_hc_up", "hyper_connection_mixer.input_mix_weight_up"}});
}

void translate_indexer(Translation& file) {
  // Layers with a DeltaNet have a 0.
  constexpr std::string_view kRatios = "attention.compress_ratios";
  int64_t ratio = 0;
  for (const Json& item :
       file.value(kRatios).is_array() ? file.value(kRatios).array() : Json::Array{file.value(kRatios)}) {
    if (!item.is_integer() || (ratio != 0 && item.integer() != 0 && item.integer() != ratio))
      file.refuse_unsupported(kRatios);
    if (item.integer() != 0) ratio = item.integer();
  }
  if (ratio == 0)
    file.refuse_value(kRatios,
                      "so it does not say how large the indexer's blocks are. Use another conversion.");
  file.set("indexer_compress_ratio", ratio);
  file.copy_sizes({{"attention.indexer.head_count", "indexer_n_heads"},
                   {"attention.indexer.key_length", "indexer_head_dim"},
                   {"attention.indexer.top_k", "indexer_budget"}});
  file.name_in_blocks("blk", "layers",
                      {{"indexer.q_proj", "self_attn.indexer.q_proj"},
                       {"indexer.k_proj", "self_attn.indexer.k_proj"},
                       {"indexer.q_norm", "self_attn.indexer.q_layernorm"},
                       {"indexer.k_norm", "self_attn.indexer.k_layernorm"}});
}

// A file has one table, and so at most one layer with n-grams.
void translate_ngrams(Translation& file) {
  if (!file.has("ple.layers")) return;
  const Json& layers = file.value("ple.layers");
  if (!layers.is_array() || layers.array().size() != 1 || !layers.array()[0].is_integer() ||
      static_cast<uint64_t>(layers.array()[0].integer()) >= count_layers(file))
    file.refuse_unsupported("ple.layers");
  const auto layer = static_cast<uint32_t>(layers.array()[0].integer());
  const uint64_t width = file.size("embedding_length_per_layer_input");
  const uint64_t heads = uint64_t{file.size("ple.ngram_size") - 1} * file.size("ple.heads_per_ngram");
  file.set({{"ple_layer_ids", Json::Array{layer + 1}},
            {"ple_embed_dim", heads * width},
            {"ngram_table_rows", file.rows_of("per_layer_token_embd.weight")}});
  file.copy_sizes({{"ple.ngram_size", "ngram_size"},
                   {"ple.heads_per_ngram", "heads_per_ngram"},
                   {"ple.conv_kernel", "ple_conv_kernel_size"}});
  for (const auto& [theirs, ours] : Translation::Pairs{{"ple.eos_token_id", "ngram_eos_token_id"},
                                                       {"ple.layer_multipliers", "layer_multipliers"},
                                                       {"ple.head_offsets", "ngram_heads_offsets"},
                                                       {"ple.head_vocab_sizes", "ngram_heads_vocab_sizes"}}) {
    if (!file.has(theirs)) file.refuse_value(theirs, "but the n-grams need it. Use another conversion.");
    file.set(ours, file.value(theirs));
  }
  std::vector<uint64_t>& taps = file.shape_in_block(layer, "ple_conv1d.weight");
  if (taps.size() == 2) taps = {taps[0], 1, taps[1]};
  file.name({{"per_layer_token_embd", fmt::format("layers.{}.ple.ple_embedding.ngram_embedding", layer)}});
  file.name_in_blocks("blk", "layers",
                      {{"ple_key", "ple.key_proj"},
                       {"ple_value", "ple.value_proj"},
                       {"ple_norm_key", "ple.norm_key"},
                       {"ple_norm_query", "ple.norm_query"},
                       {"ple_norm_conv", "ple.norm_conv"},
                       {"ple_conv1d", "ple.conv1d"}});
}

}  // namespace

void translate_qwen3_5(Translation& file) {
  translate_layers(file, "qwen3_5_text");
  file.set("linear_keys_take_turns", true);
}

void translate_qwen3_5_moe(Translation& file) {
  translate_qwen3_5(file);
  file.set("model_type", "qwen3_5_moe_text");
  translate_mixtures(file);
}

void translate_qwen3_next(Translation& file) {
  translate_layers(file, "qwen3_next");
  translate_mixtures(file);
  file.set("norm_topk_prob", file.flag("expert_weights_norm", true));
  // Only the first files have `ssm_in`.
  file.name_in_blocks("blk", "layers",
                      {{"ssm_in", "linear_attn.in_proj_qkvz"}, {"ssm_ba", "linear_attn.in_proj_ba"}});
}

// The file does not record the DeltaNets' gate. llama.cpp takes it to be the logistic function.
void translate_qwen4(Translation& file) {
  translate_qwen3_5_moe(file);
  file.set({{"model_type", "qwen4_exp_text"}, {"output_gate_type", "sigmoid"}});
  file.drop_tensors_under(in_block(count_layers(file), ""));
  translate_gated_residual(file);
  translate_indexer(file);
  translate_ngrams(file);
}

}  // namespace snug::gguf
