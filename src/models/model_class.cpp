#include "models/model_class.h"

#include "base/error.h"
#include "base/string_util.h"

namespace snug {
namespace {

// Where "ForCausalLM" or its like starts in a class's name in lower case, or npos.
size_t find_generating_head(std::string_view name) {
  for (const std::string_view head :
       {"forcausallm", "forconditionalgeneration", "withlmhead", "lmhead", "doubleheads"}) {
    if (const size_t place = name.find(head); place != std::string_view::npos) return place;
  }
  return std::string_view::npos;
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

void refuse_other_tasks(const Config& config, bool is_encoder) {
  const std::string name = class_of(config);
  const bool names_task = name.find("For") != std::string::npos || name.ends_with("EncoderModel");
  const bool is_known = is_encoder ? name.ends_with("ForMaskedLM") || name.ends_with("ForPreTraining")
                                   : has_generating_class(config);
  if (!names_task || is_known || name.ends_with("ForSequenceClassification")) return;
  config.refuse_value(
      "architectures",
      "a class for another task. snug supports models that generate text, embed it or classify "
      "a whole text. Use one of those.");
}

void refuse_own_code(const Config& config, std::string_view standard_class) {
  const Config loaders = config.section("auto_map");
  const std::string_view key = loaders.spelling(
      {"AutoModelForCausalLM", "AutoModelForSeq2SeqLM", "AutoModel", "AutoModelForSequenceClassification"});
  if (!loaders.has(key)) return;
  const std::string place = to_lower(loaders.text(key, ""));
  const std::string name = place.substr(place.rfind('.') + 1);
  const std::string_view family = standard_class.substr(0, find_generating_head(standard_class));
  if (name == standard_class || name == fmt::format("{}model", family) ||
      name == fmt::format("{}forsequenceclassification", family))
    return;
  loaders.refuse_value(
      key,
      "the model's own code, which snug does not support. If that computes what transformers' "
      "class for this model_type does, remove 'auto_map'; otherwise use another model.");
}

}  // namespace snug
