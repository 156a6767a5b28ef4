// The weights and the cache of each kind of softmax attention.

#include <algorithm>

#include "advise/layout/layers.h"
#include "base/error.h"

namespace snug::advise::layout {
namespace {

class AttentionReader {
 public:
  AttentionReader(Builder& model, const LayerKind& kind, uint32_t layer)
      : model_(model),
        keys_(model.keys),
        kind_(kind),
        layer_(layer),
        width_(model.facts.width),
        heads_(keys_.size("num_attention_heads")),
        scope_(keys_.text("attention_name", "self_attn")) {}

  void read() {
    CacheKind cache = keys_.has("o_lora_rank")                                         ? add_compressed()
                      : keys_.flag("use_mla", true) && keys_.count("kv_lora_rank") > 0 ? add_latent()
                                                                                       : add_grouped();
    add_gate(cache.latent_width > 0 ? keys_.size("v_head_dim", cache.head_width) : cache.value_width());
    model_.facts.heads = std::max(model_.facts.heads, model_.narrow(static_cast<double>(heads_)));
    if (kind_.shares_cache || kind_.attention == LayerKind::Attention::cross) return;
    if (kind_.attention == LayerKind::Attention::sliding || keys_.has("o_lora_rank"))
      cache.window = narrow(keys_.count("sliding_window"));
    if (kind_.attention == LayerKind::Attention::chunked)
      cache.window = narrow(keys_.count("attention_chunk_size"));
    if (cache.window >= model_.facts.context_limit) cache.window = 0;
    cache.is_chunked = cache.window > 0 && kind_.attention == LayerKind::Attention::chunked;
    model_.add_cache(cache);
  }

 private:
  uint32_t narrow(uint64_t size) { return model_.narrow(static_cast<double>(size)); }
  void add(std::string_view name, uint64_t outputs, uint64_t inputs) {
    model_.add_linear(scope_, name, outputs, inputs);
  }
  void note_head(uint64_t head_width, double rotary_columns) {
    ModelFacts& facts = model_.facts;
    facts.head_width = std::max(facts.head_width, narrow(head_width));
    facts.rotary_columns = std::max(facts.rotary_columns, model_.narrow(rotary_columns));
  }

  uint64_t kv_heads() {
    // DeciLM gives each layer's heads by how many queries share one.
    const std::string group = fmt::format("block_configs.{}.attention.n_heads_in_group", layer_);
    if (keys_.has(group)) return std::max<uint64_t>(heads_ / keys_.size(group), 1);
    if (keys_.flag("multi_query") && !keys_.flag("new_decoder_architecture")) return 1;
    return keys_.size("num_key_value_heads", heads_);
  }

  CacheKind add_grouped() {
    const uint64_t head = keys_.size("head_dim", std::max<uint64_t>(width_ / heads_, 1));
    const uint64_t value = keys_.count("v_head_dim") > 0 ? keys_.size("v_head_dim") : head;
    const bool is_sliding = kind_.attention == LayerKind::Attention::sliding;
    const uint64_t groups = kv_heads() * (is_sliding ? keys_.size("swa_key_value_multiple", 1) : 1);
    const bool has_own_keys = !kind_.shares_cache;
    add("q_proj", heads_ * head * (keys_.flag("attn_output_gate") ? 2 : 1), width_);
    if (has_own_keys) add("k_proj", groups * head, width_);
    // Values that come from the keys' matrix are normalised in their own way, so both are still cached.
    if (has_own_keys && (is_sliding || !keys_.flag("attention_k_eq_v")))
      add("v_proj", groups * value, width_);
    add("o_proj", width_, heads_ * value);
    if (keys_.flag("attention_bias")) model_.add_floats(scope_, "biases", (heads_ + 2 * groups) * head);
    note_head(head,
              static_cast<double>(head) * std::clamp(keys_.number("partial_rotary_factor", 1), 0.0, 1.0));
    CacheKind cache{narrow(groups), narrow(head)};
    if (value != head) cache.value_head_width = narrow(value);
    add_indexer(width_, cache);
    return cache;
  }

  // Returns the width of what the queries are made from.
  uint64_t add_queries(uint64_t head) {
    const uint64_t rank = keys_.count("q_lora_rank");
    add("q_a_proj", rank, width_);
    add(rank > 0 ? "q_b_proj" : "q_proj", heads_ * head, rank > 0 ? rank : width_);
    return rank > 0 ? rank : width_;
  }

  CacheKind add_latent() {
    const uint64_t rank = keys_.size("kv_lora_rank");
    const uint64_t plain = keys_.count("qk_nope_head_dim", 128);
    const uint64_t rotary = keys_.count("qk_rope_head_dim", 64);
    const uint64_t value = keys_.size("v_head_dim", 128);
    const uint64_t query_inputs = add_queries(plain + rotary);
    add("kv_a_proj_with_mqa", rank + rotary, width_);
    model_.add_floats(scope_, "latent_norms", rank + keys_.count("q_lora_rank"), 1);
    add("kv_b_proj", heads_ * (plain + value), rank);
    add("o_proj", width_, heads_ * value);
    note_head(plain + rotary, static_cast<double>(rotary));
    CacheKind cache{.heads = 1, .head_width = narrow(rank + rotary), .latent_width = narrow(rank)};
    add_indexer(query_inputs, cache);
    return cache;
  }

  // DeepSeek-V4: one head that is both key and value, in a short window, and perhaps a compressed past.
  CacheKind add_compressed() {
    const uint64_t head = keys_.size("head_dim");
    const uint64_t rank = keys_.size("o_lora_rank");
    const uint64_t query_inputs = add_queries(head);
    add("kv_a_proj", head, width_);
    add("wo_a", rank, heads_ * head);
    add("wo_b", width_, rank * keys_.size("o_groups"));
    note_head(head, static_cast<double>(keys_.count("qk_rope_head_dim", 64)));
    const CacheKind recent{.heads = 1, .head_width = narrow(head), .latent_width = narrow(head)};
    if (kind_.compression == 0) return recent;
    CacheKind past = recent;
    past.compression = narrow(kind_.compression);
    // Lightly compressed entries overlap, and are too many to attend to without an indexer.
    constexpr uint64_t kHeavyCompression = 32;
    const bool is_light = kind_.compression < kHeavyCompression;
    if (is_light) add_indexer(query_inputs, past);
    model_.add_floats(scope_, "compressor", (is_light ? 4 : 2) * (head + past.index_width), width_);
    model_.add_cache(past);
    return recent;
  }

  bool has_indexer() {
    if (keys_.count("index_head_dim") == 0 || kind_.attention == LayerKind::Attention::cross) return false;
    if (keys_.has("indexer_types")) return keys_.text("indexer_types") != "shared";
    if (keys_.has("sparse_attention_freq")) return keys_.flag("sparse_attention_freq");
    // Qwen4's published configs call these layers full.
    if (keys_.has("indexer_budget")) return true;
    if (keys_.has("layer_types")) return holds_any(keys_.text("layer_types"), {"indexed", "sparse"});
    if (const Json& pattern = keys_.value("index_topk_pattern"); pattern.is_string())
      return layer_ >= pattern.string().size() || pattern.string()[layer_] != 'S';
    if (!keys_.has("q_lora_rank")) keys_.doubt("layer_types");
    const uint64_t first = keys_.count("index_skip_topk_offset", 2);
    return layer_ < first || (layer_ + 1 - first) % keys_.size("index_topk_freq", 1) == 0;
  }

  void add_indexer(uint64_t query_inputs, CacheKind& cache) {
    if (!has_indexer()) return;
    const uint64_t head = keys_.size("index_head_dim");
    const uint64_t heads = keys_.size("index_n_heads");
    add("indexer.wq_b", heads * head, query_inputs);
    if (kind_.compression == 0) add("indexer.wk", head, width_);
    if (cache.latent_width > 0) model_.add_floats(scope_, "indexer.weights_proj", heads, width_);
    if (cache.latent_width > 0 && kind_.compression == 0)
      model_.add_floats(scope_, "indexer.k_norm", 2 * head, 1);
    // Some indexers pool the keys of several tokens.
    cache.index_width =
        narrow(head * keys_.size("indexer_kv_heads", 1) / keys_.size("indexer_compress_ratio", 1));
  }

  void add_gate(uint64_t value) {
    if (!keys_.flag("attention_gate")) return;
    const std::string kind = keys_.text("attention_gate", keys_.text("attention_gate_kind"));
    add("g_proj", heads_ * (holds_any(kind, {"head"}) ? 1 : value), width_);
    if (kind.empty() && !keys_.is_known_family()) keys_.doubt("attention_gate");
  }

  Builder& model_;
  Keys& keys_;
  const LayerKind& kind_;
  const uint32_t layer_;
  const uint64_t width_;
  const uint64_t heads_;
  const std::string scope_;
};

}  // namespace

void add_attention(Builder& model, const LayerKind& kind, uint32_t layer) {
  AttentionReader(model, kind, layer).read();
}

}  // namespace snug::advise::layout
