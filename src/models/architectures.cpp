#include "models/architectures.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "models/builder.h"
#include "models/family.h"
#include "models/model_class.h"
#include "models/pooling/recipe.h"
#include "models/vision/towers.h"

namespace snug {
namespace {

const Architecture& find_architecture(const Config& config) {
  const std::string class_name = class_of(config);
  const std::string model_type = config.text("model_type", "");
  std::vector<std::string> supported;
  for (const Family& family : families()) {
    for (const Architecture& architecture : family.architectures) {
      const bool matches = model_type.empty() ? to_lower(class_name) == architecture.class_name
                                              : to_lower(model_type) == architecture.model_type;
      if (matches) return architecture;
      supported.emplace_back(architecture.model_type);
    }
  }
  std::ranges::sort(supported);
  config.refuse_value("model_type",
                      fmt::format("{}which is not an architecture that snug supports. Use a model "
                                  "of one of these: {}.",
                                  class_name.empty() ? "" : fmt::format("for {}, ", printable(class_name)),
                                  join(supported, ", ")));
}

// Settings of any architecture that would change the answer.
void refuse_unsupported_settings(const Config& config, const Architecture& architecture,
                                 bool looks_both_ways) {
  if (config.flag("add_cross_attention", false)) config.refuse_unsupported("add_cross_attention");
  // Gemma 4's "vision" holds only for the tokens of an image.
  constexpr std::string_view kBothWays = "use_bidirectional_attention";
  if (config.values()[kBothWays].is_string() ? config.text(kBothWays, "") != "vision"
                                             : config.flag(kBothWays, false) && !looks_both_ways)
    config.refuse_unsupported(kBothWays);
  if (!config.flag("is_causal", true) && !looks_both_ways) config.refuse_unsupported("is_causal");
  for (const std::string_view key : {"pruned_heads", "per_layer_config"}) {
    if (key == "per_layer_config" && architecture.reads_per_layer_config) continue;
    const Json& by_layer = config.values()[key];
    if (by_layer.is_object() && !by_layer.object().empty()) config.refuse_unsupported(key);
  }
  // transformers would read one of those files in place of this one.
  if (config.has("configuration_files")) config.refuse_unsupported("configuration_files");
}

}  // namespace

ModelDescription describe_model(const Config& config, const Checkpoint* checkpoint, Reporter& reporter,
                                bool with_tower, bool pools) {
  const Architecture& architecture = find_architecture(config);
  const bool is_multimodal = architecture.naming.may_be_multimodal && config.has("text_config");
  const Config text_config = is_multimodal ? config.section("text_config") : config;
  const std::optional<PoolingRecipe> recipe =
      PoolingRecipe::find(config, text_config, architecture, checkpoint, pools);
  const bool looks_both_ways = recipe && recipe->looks_both_ways();
  refuse_own_code(config, architecture.class_name);
  refuse_unsupported_settings(config, architecture, looks_both_ways);
  if (is_multimodal) refuse_unsupported_settings(text_config, architecture, looks_both_ways);
  ModelBuilder builder(config, text_config, checkpoint, architecture.naming);
  const std::string why_no_images =
      recipe ? "it generates no text" : vision::why_no_tower(config, architecture.model_type, checkpoint);
  if (with_tower && !why_no_images.empty())
    refuse("{}: this model takes no images: {}.", config.path(), why_no_images);
  // A config alone may not say which of a tower's layers are quantised.
  with_tower = with_tower && (checkpoint != nullptr || !config.has("quantization_config"));
  if (with_tower) builder.description().vision.emplace();
  if (recipe) recipe->begin(builder);
  architecture.build(text_config, builder);
  if (recipe) recipe->finish(config, text_config, builder);
  if (with_tower) vision::find_tower(architecture.model_type)(config, builder);
  // The first configs of Qwen2-VL have no section for the text model.
  if (is_multimodal || (architecture.naming.may_be_multimodal && config.has("vision_config"))) {
    for (const std::string_view part : {"vision_tower.", "multi_modal_projector.", "visual.", "vision_model.",
                                        "vision_adapter.", "vision_projection.", "vision_embedder.",
                                        "embed_vision.", "audio_tower.", "embed_audio.", "connector."})
      builder.pass_over_all_under(part);
    if (!why_no_images.empty())
      reporter.note(
          fmt::format("{}: only the text model runs. The vision tower is left unread.", config.path()));
  }
  ModelDescription model = std::move(builder).finish(reporter);
  model.architecture = architecture.model_type;
  model.why_no_images = why_no_images;
  return model;
}

}  // namespace snug
