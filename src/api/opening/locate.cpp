#include "api/opening/locate.h"

#include "api/opening/adapters.h"
#include "base/error.h"
#include "base/file.h"
#include "base/string_util.h"
#include "checkpoint/archive/unpack.h"
#include "checkpoint/file_format.h"
#include "checkpoint/gguf/metadata.h"
#include "checkpoint/hub/hub_model.h"
#include "checkpoint/model_folder.h"
#include "checkpoint/model_path.h"
#include "checkpoint/weight_set.h"
#include "models/architectures.h"
#include "models/gguf/translate.h"

namespace snug {
namespace {

// A model on this machine, and the highest folder that came with it.
struct LocalModel {
  ModelLocation location;
  std::string top;
};

LocalModel from_file(const std::string& path) {
  const std::string folder = folder_of(path);
  const std::string name = name_of(path);
  if (is_adapter_name(name) || (to_lower(name).ends_with(".json") && !is_index_name(name)))
    return {{folder, folder}, folder};
  if (detect_format(model_path::open(path)) == FileFormat::unknown && !foreign_format_of(name).empty()) {
    refuse_foreign_format(path, foreign_format_of(name));
  }
  return {{folder, path}, folder};
}

// Empty if the file is not an archive.
std::optional<LocalModel> from_archive(FileTree& tree, const PathThroughFile& path, Reporter& reporter) {
  const FileFormat format = detect_format(InputFile(path.file));
  if (format == FileFormat::gzip) {
    const std::string folder = unpack_model(path, find_cache_folder(), reporter);
    return {{{folder, folder}, folder}};
  }
  if (format == FileFormat::tar) {
    const std::string inside = path.file + "/" + path.rest;
    if (model_path::is_file(inside)) return from_file(inside);
    const std::string folder = require_model_folder(tree, inside);
    return {{{folder, folder}, path.file}};
  }
  // PyTorch's own examples give the name .tar to files from torch.save.
  if (is_archive_name(path.file) && format != FileFormat::zip && format != FileFormat::pickle) {
    refuse("{}: this is not a tar or gzip archive, or its start is damaged. Download or pack it again.",
           path.file);
  }
  return std::nullopt;
}

std::optional<LocalModel> find_local_model(FileTree& tree, const std::string& path, Reporter& reporter) {
  if (const std::optional<PathThroughFile> parts = split_at_file(path)) {
    if (std::optional<LocalModel> model = from_archive(tree, *parts, reporter)) return model;
    if (parts->file != path) return std::nullopt;
    return from_file(path);
  }
  if (!model_path::is_folder(path)) return std::nullopt;
  if (const auto archive = find_archive(tree, path)) return find_local_model(tree, *archive, reporter);
  const std::string folder = find_model_folder(tree, path);
  if (folder != path) reporter.note(fmt::format("using the model in {}", folder));
  return {{{folder, folder}, path}};
}

ModelHeaders translated(Checkpoint checkpoint, bool on_disk) {
  Config config = translate_gguf(checkpoint, on_disk);
  return {std::move(config), std::move(checkpoint)};
}

// The first file of the model, if it is GGUF.
std::optional<std::string> find_first_gguf(FileTree& tree, const ModelLocation& location) {
  const std::optional<std::string> path =
      location.weights == location.folder ? find_gguf(tree, location.folder) : location.weights;
  if (!path || !(is_gguf_name(name_of(*path)) || gguf::is_gguf_file(*path))) return std::nullopt;
  const WeightSet set = find_weight_set(tree, *path);
  std::string first = name_of(*path) == set.shards[0] ? *path : join_path(set.folder, set.shards[0]);
  if (gguf::is_gguf_file(first)) return first;
  if (const FileFormat format = detect_format(model_path::open(first)); format != FileFormat::unknown)
    return std::nullopt;
  refuse("{}: the GGUF header is damaged: it does not start with 'GGUF'. Download the file again.", first);
}

ModelLocation fetch_gguf(HubModel& hub, const BeforeDownload& before_download) {
  if (!before_download) {
    hub.fetch_first_part();
  } else {
    if (hub.missing_weight_bytes() > 0) {
      // No other file would help with an architecture that is refused, so that comes first.
      const ModelHeaders headers = translated(hub.preview_gguf(), false);
      hub.check_encodings(*headers.checkpoint);
      before_download(headers, hub.missing_weight_bytes());
    }
    hub.fetch_weights();
  }
  return {.folder = hub.weights_path(), .weights = hub.weights_path(), .from_hub = true, .is_gguf = true};
}

ModelLocation fetch_from_hub(FileTree& tree, const std::string& id, Reporter& reporter,
                             const BeforeDownload& before_download) {
  HubModel hub(id, reporter);
  if (hub.is_gguf()) {
    if (before_download && hub.has_adapter_beside_gguf()) {
      refuse(
          "{}: it holds an adapter beside its GGUF files, which may or may not have it merged in. Choose one "
          "of "
          "those files with a tag, such as ':Q4_K_M', and add --lora if it lacks the adapter.",
          id);
    }
    return fetch_gguf(hub, before_download);
  }
  const std::string adapter = find_adapter(tree, hub.folder());
  if (!adapter.empty()) read_adapter_config(adapter);
  if (!adapter.empty() && is_adapter_name(name_of(hub.weights_path()))) {
    if (before_download) hub.fetch_weights();
    return {.from_hub = true, .adapter = adapter};
  }
  if (!before_download)
    return {.folder = hub.folder(), .weights = hub.folder(), .from_hub = true, .adapter = adapter};
  if (hub.missing_weight_bytes() > 0)
    before_download(read_config({hub.folder()}), hub.missing_weight_bytes());
  hub.fetch_weights();
  // An index below the top names its shards from the top, so only the folder can lead to it.
  const bool is_at_top = folder_of(hub.weights_path()) == hub.folder();
  return {hub.folder(), is_at_top ? hub.weights_path() : hub.folder(), true, false, adapter};
}

[[noreturn]] void refuse_absent(const std::string& name) {
  refuse("{}: there is no such file or folder, and it is not a Hub id (owner/name). Check the path.",
         printable(name));
}

// An adapter alone has no folder of a model.
ModelLocation locate_as_given(const std::string& name, Reporter& reporter,
                              const BeforeDownload& before_download) {
  FileTree tree;
  const std::optional<LocalModel> local = find_local_model(tree, name, reporter);
  if (!local) {
    if (is_hub_id(name) && !is_archive_name(name))
      return fetch_from_hub(tree, name, reporter, before_download);
    refuse_absent(name);
  }
  ModelLocation location = local->location;
  location.adapter = find_adapter(tree, location.folder);
  if (location.weights == location.folder && is_only_adapter(tree, location.folder))
    return {.adapter = location.adapter};
  if (const std::optional<std::string> first = find_first_gguf(tree, location)) {
    // A file that is named is a whole model, whatever lies beside it.
    if (before_download && location.weights == location.folder && !location.adapter.empty()) {
      refuse(
          "{}: it holds an adapter_config.json beside a GGUF file, which may or may not have that adapter "
          "merged in. Give {} as MODEL, and add --lora {} if it lacks the adapter.",
          name, *first, location.adapter);
    }
    return {.folder = *first, .weights = *first, .is_gguf = true};
  }
  find_settings_files(tree, location.folder);  // Refuses broken links.
  if (before_download && location.weights == location.folder) refuse_other_weights(tree, location.folder);
  if (has_code_folder(tree, local->top, location.folder)) {
    reporter.warn(name + ": its code/ folder is ignored: snug never runs code from a checkpoint.");
  }
  if (model_path::is_file(join_path(location.folder, "handler.py")))
    reporter.warn(name + ": its handler.py is ignored: snug never runs code from a checkpoint.");
  return location;
}

}  // namespace

std::string ModelLocation::config_path() const { return is_gguf ? folder : join_path(folder, "config.json"); }

ModelHeaders read_config(const ModelLocation& location) {
  if (location.is_gguf) return translated(read_checkpoint(location.weights), true);
  if (!model_path::is_file(location.config_path())) {
    refuse(
        "{}: there is no such file. Give the folder that holds the model's config.json and weights, or put "
        "the config there.",
        location.config_path());
  }
  return {Config::read(location.config_path()), std::nullopt};
}

ModelLocation locate_model(const std::string& name, Reporter& reporter,
                           const BeforeDownload& before_download) {
  ModelLocation given = locate_as_given(name, reporter, before_download);
  if (!given.folder.empty()) return given;
  const std::string base_name = base_of_adapter(given.adapter);
  reporter.note(fmt::format("{} is an adapter for {}", name, printable(base_name)));
  const BeforeDownload check_fit = [&](const ModelHeaders& headers, uint64_t bytes) {
    Reporter silent;
    ModelDescription model =
        describe_model(headers.config, headers.checkpoint ? &*headers.checkpoint : nullptr, silent);
    std::vector<StampedPath> files;
    OpenedAdapters({}, given.adapter, silent)
        .add_to(model, headers.config, headers.checkpoint.has_value(), files, silent);
    before_download(headers, bytes);
  };
  ModelLocation base;
  try {
    base = locate_as_given(base_name, reporter, before_download ? check_fit : nullptr);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_input) throw;
    refuse(
        "{}: this LoRA adapter's base model is {}. {} To use another copy of the base, give that as MODEL "
        "and the adapter with --lora.",
        name, printable(base_name), error.what());
  }
  if (!base.adapter.empty()) {
    refuse(
        "{}: its base model, {}, has an adapter too, and snug does not stack them. Merge that one with PEFT.",
        name, printable(base_name));
  }
  base.from_hub = base.from_hub || given.from_hub;
  base.adapter = given.adapter;
  return base;
}

std::string locate_adapter(const std::string& name, Reporter& reporter) {
  FileTree tree;
  std::string folder;
  if (const std::optional<LocalModel> local = find_local_model(tree, name, reporter)) {
    if (is_gguf_name(name_of(local->location.weights)))
      refuse("{}: snug does not support adapters in GGUF. Give the folder that PEFT saved.", name);
    folder = local->location.folder;
  } else if (is_hub_id(name) && !is_archive_name(name)) {
    HubModel hub(name, reporter);
    folder = hub.folder();
    if (const std::string adapter = find_adapter(tree, folder); !adapter.empty()) {
      read_adapter_config(adapter);
      hub.fetch_adapter();
    }
  } else {
    refuse_absent(name);
  }
  const std::string adapter = find_adapter(tree, folder);
  if (adapter.empty())
    refuse(
        "{}: it holds no adapter_config.json. Give the folder that PEFT saved the adapter in, or its Hub id.",
        name);
  return adapter;
}

std::string base_of_adapter(const std::string& folder) {
  const Config config = read_adapter_config(folder).config();
  std::string name = config.text("base_model_name_or_path", "");
  if (name.empty()) {
    refuse("{}: it names no base model. Give that as MODEL, and this adapter with --lora.", config.path());
  }
  if (model_path::is_folder(name) || model_path::is_file(name)) return name;
  // A relative path is from wherever it was trained, which may have been beside it.
  for (const char* const start : {"..", "."}) {
    const std::string near = join_path(join_path(folder, start), name);
    if (!name.starts_with('/') && model_path::is_file(join_path(near, "config.json"))) return near;
  }
  const std::string revision = config.text("revision", "");
  return revision.empty() || !is_hub_id(name) ? name : name + "@" + revision;
}

}  // namespace snug
