// The text model of Idefics3 and SmolVLM.

#include "models/builder.h"
#include "models/llama/family.h"

namespace snug {

void build_idefics3(const Config& config, ModelBuilder& model) {
  if (config.text("model_type", "llama") != "llama") config.refuse_unsupported("model_type");
  build_llama(config, model);
}

}  // namespace snug
