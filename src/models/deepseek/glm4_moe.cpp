// GLM-4.5 to 4.7, and GLM-4.7-Flash, which has latent attention.

#include "models/deepseek/family.h"
#include "models/deepseek/latent_attention.h"
#include "models/deepseek/routed_layers.h"

namespace snug {

void build_glm4_moe(const Config& config, ModelBuilder& model) {
  Decoder decoder(config, model,
                  {.vocabulary_size = 151552,
                   .width = 4096,
                   .mlp_width = 10944,
                   .layers = 46,
                   .heads = 96,
                   .kv_heads = 8,
                   .positions = 131072,
                   .epsilon = 1e-5});
  const AttentionOptions options{.rope = decoder.add_rope(RopeDefaults{.share = 0.5}),
                                 .bias = decoder.bias_if("attention_bias"),
                                 .norms_heads = config.flag("use_qk_norm", false)};
  build_with_mtp(
      config, model, decoder, [&](uint32_t /*layer*/, Value x) { return decoder.attention(x, options); },
      routed_layers(config, model, decoder, {.experts = 128, .inner_width = 1408, .factor = 1},
                    leading_dense_layers(decoder, count_of(config, "first_k_dense_replace", 1))));
}

void build_glm4_moe_lite(const Config& config, ModelBuilder& model) {
  Decoder decoder(config, model,
                  {.vocabulary_size = 154880,
                   .width = 2048,
                   .mlp_width = 10240,
                   .layers = 47,
                   .heads = 20,
                   .head_width = 64,
                   .positions = 202752,
                   .epsilon = 1e-5});
  const Decoder::Sublayer feed_forward =
      routed_layers(config, model, decoder, {.experts = 64, .chosen = 4, .inner_width = 1536, .factor = 1.8},
                    listed_dense_layers(config, decoder, 1));
  build_with_mtp(
      config, model, decoder,
      latent_attention(config, model, decoder, {.query_rank = 768, .plain_width = 192, .value_width = 256}),
      feed_forward);
}

}  // namespace snug
