// Finds what can be known of a model without downloading its weights.

#include <algorithm>

#include "advise/known_shapes.h"
#include "advise/layout/storage.h"
#include "advise/model_facts.h"
#include "advise/tensor_list.h"
#include "base/error.h"
#include "base/file.h"
#include "base/string_util.h"
#include "checkpoint/file_format.h"
#include "checkpoint/hub/hub_model.h"
#include "checkpoint/hub/preview.h"
#include "checkpoint/model_folder.h"
#include "checkpoint/model_path.h"

namespace snug::advise {
namespace {

bool has_weights(const std::string& folder) {
  return std::ranges::any_of(model_path::list_folder(folder), [](const std::string& name) {
    return (to_lower(name).ends_with(".safetensors") && !is_adapter_name(name)) ||
           (name.starts_with("pytorch_model") && name.ends_with(".bin"));
  });
}

ModelFacts inspect_files(const ModelLocation& location, Reporter& reporter) {
  std::optional<Checkpoint> checkpoint;
  ModelFacts facts;
  if (location.is_gguf) {
    checkpoint = read_headers(location.weights);
    facts = gather_gguf_facts(*checkpoint, true);
  } else {
    const Config config = model_path::is_file(location.config_path())
                              ? layout::read_long_config(location.config_path())
                              : read_config(location).config;
    try {
      if (location.weights != location.folder || has_weights(location.folder))
        checkpoint = read_checkpoint(location.weights);
    } catch (const Error& error) {
      reporter.warn(fmt::format("planning from the config alone: {}", error.what()));
    }
    facts = gather_facts(config, checkpoint ? &*checkpoint : nullptr);
  }
  facts.location = location;
  facts.adapter = location.adapter;
  if (checkpoint) facts.files = checkpoint->files;
  for (const std::string& path : facts.files) {
    const InputFile file = model_path::open(path);
    facts.largest_file_bytes = std::max(facts.largest_file_bytes, file.size_bytes());
    facts.is_pickle = detect_format(file) == FileFormat::zip || detect_format(file) == FileFormat::pickle;
  }
  return facts;
}

ModelFacts inspect(const std::string& name, Reporter& reporter, bool is_offline, bool is_base = false);

ModelFacts inspect_base_of(const std::string& adapter, Reporter& reporter, bool is_offline, bool is_base) {
  if (is_base) refuse("{}: this is an adapter, and so no base for another. Merge it with PEFT.", adapter);
  const std::string folder = locate_adapter(adapter, reporter);
  ModelFacts facts = inspect(base_of_adapter(folder), reporter, is_offline, true);
  facts.adapter = folder;
  return facts;
}

ModelFacts inspect_on_hub(const std::string& id, Reporter& reporter, bool is_offline, bool is_base) {
  if (const std::optional<std::string> weights = hub::find_cached_weights(id)) {
    ModelLocation location = locate_model(*weights, reporter, {});
    location.from_hub = true;
    return inspect_files(location, reporter);
  }
  if (std::optional<ModelFacts> known = find_known_shape(id)) return std::move(*known);
  hub::Preview preview = hub::preview_model(id, reporter, is_offline);
  if (preview.has_adapter && !preview.config) return inspect_base_of(id, reporter, is_offline, is_base);
  if (!preview.config) return gather_gguf_facts(HubModel(id, reporter).preview_gguf(), false);
  const Checkpoint* const checkpoint = preview.checkpoint ? &*preview.checkpoint : nullptr;
  ModelFacts facts;
  if (!preview.has_modules) facts = gather_facts(*preview.config, checkpoint);
  // How it pools, and how long a text it reads, are in small files beside its config.
  if (preview.has_modules || (!is_offline && facts.description && facts.description->pooling)) {
    const std::string path = join_path(HubModel(id, reporter).folder(), "config.json");
    facts = gather_facts({preview.config->values(), path}, checkpoint);
  }
  facts.is_pickle = preview.is_pickle;
  if (preview.has_adapter) facts.adapter = id;
  facts.largest_file_bytes = preview.largest_file_bytes;
  return facts;
}

ModelFacts inspect(const std::string& name, Reporter& reporter, bool is_offline, bool is_base) {
  const bool is_here = model_path::is_folder(name) || split_at_file(name);
  if (!is_here && !model_path::is_file(name)) {
    if (std::optional<ModelFacts> named = find_named_model(name)) return std::move(*named);
  }
  if (!is_here && is_hub_id(name) && !is_archive_name(name) && !to_lower(name).ends_with(".json"))
    return inspect_on_hub(name, reporter, is_offline, is_base);
  if (FileTree tree; model_path::is_folder(name) && is_only_adapter(tree, name))
    return inspect_base_of(name, reporter, is_offline, is_base);
  if (model_path::is_file(name) && to_lower(name).ends_with(".json") && name_of(name) != "config.json" &&
      !is_index_name(name_of(name)))
    return gather_facts(layout::read_long_config(name), nullptr);
  return inspect_files(locate_model(name, reporter, {}), reporter);
}

// ModelOpt's checkpoints may say that they are quantised only in a file that is easily left behind.
void note_name_of_format(ModelFacts& facts) {
  const std::string name = to_lower(facts.name);
  if (facts.source != ModelFacts::Source::config || !facts.quantisation.empty() ||
      facts.dtype != facts.float_dtype || !holds_any(name, {"-fp8", "-nvfp4", "-fp4"}))
    return;
  facts.assumptions.push_back(
      fmt::format("Its name says that it is quantised, but its config does not, so it is sized as {}. If it "
                  "comes with hf_quant_config.json, put that beside the config.",
                  facts.dtype));
}

}  // namespace

ModelFacts inspect_model(const std::string& name, Reporter& reporter, bool is_offline) {
  ModelFacts facts = inspect(name, reporter, is_offline);
  facts.name = name;
  note_name_of_format(facts);
  return facts;
}

}  // namespace snug::advise
