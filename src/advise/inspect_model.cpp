// Finds what can be known of a model without downloading its weights.

#include <algorithm>

#include "advise/model_facts.h"
#include "base/error.h"
#include "base/file.h"
#include "base/string_util.h"
#include "checkpoint/file_format.h"
#include "checkpoint/hub/hub_model.h"
#include "checkpoint/hub/preview.h"
#include "checkpoint/model_path.h"
#include "models/gguf/translate.h"

namespace snug::advise {
namespace {

#include "known_shapes.inc"

std::optional<ModelFacts> find_known_shape(const std::string& name) {
  const auto is_it = [&](const Json& known) { return to_lower(known.string()) == to_lower(name); };
  const Json shapes = Json::parse(kKnownShapes, "the known shapes");
  for (const Json& shape : shapes.array()) {
    if (std::ranges::none_of(shape["names"].array(), is_it)) continue;
    ModelFacts facts = gather_facts(Config(shape["config"], name + "/config.json"), nullptr);
    facts.source = ModelFacts::Source::built_in;
    return facts;
  }
  return std::nullopt;
}

bool has_weights(const std::string& folder) {
  return std::ranges::any_of(model_path::list_folder(folder), [](const std::string& name) {
    return to_lower(name).ends_with(".safetensors") ||
           (name.starts_with("pytorch_model") && name.ends_with(".bin"));
  });
}

ModelFacts inspect_files(const ModelLocation& location, Reporter& reporter) {
  ModelHeaders headers = read_config(location);
  if (!headers.checkpoint && (location.weights != location.folder || has_weights(location.folder))) {
    try {
      headers.checkpoint = read_checkpoint(location.weights);
    } catch (const Error& error) {
      reporter.warn(fmt::format("planning from the config alone: {}", error.what()));
    }
  }
  ModelFacts facts = gather_facts(headers.config, headers.checkpoint ? &*headers.checkpoint : nullptr);
  facts.location = location;
  if (headers.checkpoint) facts.files = headers.checkpoint->files;
  for (const std::string& path : facts.files) {
    const InputFile file = model_path::open(path);
    facts.largest_file_bytes = std::max(facts.largest_file_bytes, file.size_bytes());
    facts.is_pickle = detect_format(file) == FileFormat::zip || detect_format(file) == FileFormat::pickle;
  }
  return facts;
}

ModelFacts inspect_on_hub(const std::string& id, Reporter& reporter, bool is_offline) {
  if (const std::optional<std::string> weights = hub::find_cached_weights(id)) {
    ModelLocation location = locate_model(*weights, reporter, {});
    location.from_hub = true;
    return inspect_files(location, reporter);
  }
  if (std::optional<ModelFacts> known = find_known_shape(id)) return std::move(*known);
  hub::Preview preview = hub::preview_model(id, reporter, is_offline);
  if (!preview.config) {
    Checkpoint checkpoint = HubModel(id, reporter).preview_gguf();
    const Config config = translate_gguf(checkpoint, false);
    return gather_facts(config, &checkpoint);
  }
  ModelFacts facts = gather_facts(*preview.config, preview.checkpoint ? &*preview.checkpoint : nullptr);
  facts.is_pickle = preview.is_pickle;
  facts.largest_file_bytes = preview.largest_file_bytes;
  return facts;
}

ModelFacts inspect(const std::string& name, Reporter& reporter, bool is_offline) {
  const bool is_here = model_path::is_folder(name) || split_at_file(name);
  if (!is_here && is_hub_id(name) && !is_archive_name(name) && !to_lower(name).ends_with(".json"))
    return inspect_on_hub(name, reporter, is_offline);
  if (model_path::is_file(name) && to_lower(name).ends_with(".json") && name_of(name) != "config.json" &&
      !is_index_name(name_of(name)))
    return gather_facts(Config::read(name), nullptr);
  return inspect_files(locate_model(name, reporter, {}), reporter);
}

}  // namespace

ModelFacts inspect_model(const std::string& name, Reporter& reporter, bool is_offline) {
  ModelFacts facts = inspect(name, reporter, is_offline);
  facts.name = name;
  return facts;
}

}  // namespace snug::advise
