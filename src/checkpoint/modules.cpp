#include "checkpoint/modules.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "checkpoint/hub/names.h"

namespace snug {
namespace {

constexpr size_t kMostModules = 16;

}  // namespace

std::vector<Module> read_modules(FileTree& tree, const std::string& folder) {
  const std::string path = join_path(folder, "modules.json");
  if (!tree.has_file(path)) return {};
  const Json list = parse_model_settings(tree.read_text(path, kMostSettingsFileBytes), path);
  if (!list.is_array() || list.array().size() > kMostModules)
    refuse("{}: it must be a list of at most {} modules. Get the model again.", path, kMostModules);
  std::vector<Module> modules;
  for (const Json& entry : list.array()) {
    const std::string place = entry["path"].is_string() ? entry["path"].string() : "";
    if (!entry["type"].is_string() || !(place.empty() || hub::is_safe_path(place))) {
      refuse("{}: module {} needs a 'type', and a 'path' inside the model's folder. Get the model again.",
             path, modules.size());
    }
    const std::string& type = entry["type"].string();
    modules.push_back(
        {type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : type, place});
  }
  return modules;
}

std::vector<std::string> choose_module_files(const std::vector<Module>& modules,
                                             const std::function<bool(const std::string&)>& exists) {
  std::vector<std::string> names;
  const auto take = [&](const std::string& name) {
    if (std::ranges::count(names, name) > 0) return true;
    if (!exists(name)) return false;
    names.push_back(name);
    return true;
  };
  if (modules.empty()) return names;
  take("config_sentence_transformers.json");
  take("sentence_bert_config.json");
  for (const Module& module : modules) {
    if (module.folder.empty()) continue;
    take(module.folder + "/config.json");
    if (module.has_weights() && !take(module.folder + "/model.safetensors"))
      take(module.folder + "/pytorch_model.bin");
  }
  return names;
}

void add_module_weights(const std::string& folder, Checkpoint& checkpoint) {
  FileTree tree;
  for (const Module& module : read_modules(tree, folder)) {
    if (!module.has_weights()) continue;
    Checkpoint own = read_checkpoint(join_path(folder, module.folder));
    if (own.tensors.empty()) refuse("{}: it holds no tensors. Get the model again.", own.source);
    const auto first_file = static_cast<uint32_t>(checkpoint.files.size());
    std::ranges::copy(own.files, std::back_inserter(checkpoint.files));
    std::ranges::move(own.stamped_files, std::back_inserter(checkpoint.stamped_files));
    for (auto& [name, tensor] : own.tensors) {
      tensor.file += first_file;
      checkpoint.add(fmt::format("{}/{}", module.folder, name), std::move(tensor));
    }
  }
}

}  // namespace snug
