#include "models/model_class.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/string_util.h"
#include "checkpoint/model_path.h"
#include "checkpoint/reading_room.h"

namespace snug {
namespace {

constexpr std::string_view kUseAnother = "snug supports only models that generate text. Use one of those.";

// Where "ForCausalLM" or its like starts in a class's name in lower case, or npos.
size_t find_generating_head(std::string_view name) {
  for (const std::string_view head :
       {"forcausallm", "forconditionalgeneration", "withlmhead", "lmhead", "doubleheads"}) {
    if (const size_t place = name.find(head); place != std::string_view::npos) return place;
  }
  return std::string_view::npos;
}

// sentence-transformers lists its steps in this file. It also wraps rerankers that score by generating, and
// those neither pool nor lack a head.
void refuse_embedding_model(const Config& config) {
  const std::string path = join_path(folder_of(config.path()), "modules.json");
  if (!model_path::is_file(path)) return;
  const Json modules = parse_model_settings(model_path::read_text_file(path, kMostSettingsFileBytes), path);
  const auto pools = [](const Json& step) {
    return step["type"].is_string() && step["type"].string().ends_with("Pooling");
  };
  if (has_generating_class(config) && modules.is_array() && std::ranges::none_of(modules.array(), pools))
    return;
  refuse("{}: this is an embedding model of sentence-transformers, and {}", path, kUseAnother);
}

}  // namespace

std::string class_of(const Config& config) {
  const Json& classes = config.values()["architectures"];
  const bool has_class = classes.is_array() && !classes.array().empty() && classes.array()[0].is_string();
  return has_class ? classes.array()[0].string() : "";
}

bool has_generating_class(const Config& config) {
  return find_generating_head(to_lower(class_of(config))) != std::string_view::npos;
}

void refuse_other_tasks(const Config& config) {
  const std::string name = class_of(config);
  const bool names_task = name.find("For") != std::string::npos || name.ends_with("EncoderModel");
  if (names_task && !has_generating_class(config))
    config.refuse_value("architectures", fmt::format("a class for another task, and {}", kUseAnother));
  refuse_embedding_model(config);
}

void refuse_own_code(const Config& config, std::string_view standard_class) {
  const Config loaders = config.section("auto_map");
  const std::string_view key =
      loaders.spelling({"AutoModelForCausalLM", "AutoModelForSeq2SeqLM", "AutoModel"});
  if (!loaders.has(key)) return;
  const std::string place = to_lower(loaders.text(key, ""));
  const std::string name = place.substr(place.rfind('.') + 1);
  const std::string_view family = standard_class.substr(0, find_generating_head(standard_class));
  if (name == standard_class || name == fmt::format("{}model", family)) return;
  loaders.refuse_value(
      key,
      "the model's own code, which snug does not support. If that computes what transformers' "
      "class for this model_type does, remove 'auto_map'; otherwise use another model.");
}

}  // namespace snug
