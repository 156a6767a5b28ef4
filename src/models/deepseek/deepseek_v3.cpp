// DeepSeek-V3 and R1, and Kimi K2 and K2.5, which are built the same.

#include "models/deepseek/family.h"
#include "models/deepseek/latent_attention.h"
#include "models/deepseek/routed_layers.h"

namespace snug {

void build_deepseek_v3(const Config& config, ModelBuilder& model) {
  Decoder decoder(config, model,
                  {.vocabulary_size = 129280,
                   .width = 7168,
                   .mlp_width = 18432,
                   .layers = 61,
                   .heads = 128,
                   .head_width = 64,
                   .positions = 4096});
  const Decoder::Sublayer feed_forward =
      routed_layers(config, model, decoder, {.groups = 8, .kept_groups = 4},
                    leading_dense_layers(decoder, count_of(config, "first_k_dense_replace", 3)));
  build_with_mtp(config, model, decoder, latent_attention(config, model, decoder, {}), feed_forward);
}

void build_kimi_k25(const Config& config, ModelBuilder& model) {
  const std::string type = config.text("model_type", "deepseek_v3");
  if (type != "deepseek_v3" && type != "kimi_k2") config.refuse_unsupported("model_type");
  build_deepseek_v3(config, model);
  model.pass_over_all_under("mm_projector.");
}

}  // namespace snug
