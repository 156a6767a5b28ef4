#include "server/deployment/model_source.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/string_util.h"
#include "checkpoint/hub/hub_model.h"
#include "checkpoint/model_path.h"

namespace snug::server {
namespace {

bool has_safetensors(const std::string& folder) {
  return model_path::is_file(join_path(folder, "config.json")) &&
         std::ranges::any_of(model_path::list_folder(folder),
                             [](const std::string& name) { return name.ends_with(".safetensors"); });
}

// Its layout is the Hub cache's: ngc/hub/models--nim--meta--llama3-8b-instruct/snapshots/hf.
std::vector<ModelSource> list_nim_cache(const std::string& cache) {
  std::vector<ModelSource> found;
  for (const char* const part : {"ngc/hub", "huggingface/hub", "hub", "."}) {
    const std::string hub = join_path(cache, part);
    for (const std::string& entry :
         model_path::is_folder(hub) ? model_path::list_folder(hub) : std::vector<std::string>()) {
      const std::string snapshots = join_path(hub, entry + "/snapshots");
      if (!entry.starts_with("models--") || !model_path::is_folder(snapshots)) continue;
      std::string name = entry.substr(entry.starts_with("models--nim--") ? 13 : 8);
      for (size_t at = 0; (at = name.find("--")) != std::string::npos;) name.erase(at, 1)[at] = '/';
      const std::vector<std::string> versions = model_path::list_folder(snapshots);
      const auto usable = std::ranges::find_if(versions, [&](const std::string& version) {
        return model_path::is_folder(join_path(snapshots, version)) &&
               has_safetensors(join_path(snapshots, version));
      });
      if (usable != versions.end()) found.push_back({join_path(snapshots, *usable), name});
    }
  }
  if (found.empty() && model_path::is_folder(cache) && has_safetensors(cache))
    found.push_back({cache, cache});
  return found;
}

}  // namespace

ModelSource find_model_source(std::string named, const std::string& revision,
                              const std::optional<std::string>& nim_cache, const std::string& root) {
  if (named.starts_with("hf://")) named.erase(0, 5);
  if (model_path::is_folder(named) || model_path::is_file(named)) return {named, named};
  const std::vector<ModelSource> cached = list_nim_cache(nim_cache.value_or(root + "/opt/nim/.cache"));
  if (!named.empty()) {
    const auto same = std::ranges::find(cached, named, &ModelSource::name);
    if (same != cached.end() && revision.empty()) return *same;
    const bool takes_revision = !revision.empty() && is_hub_id(named) && named.find('@') == std::string::npos;
    return {takes_revision ? named + "@" + revision : named, named};
  }
  for (const std::string& folder : {root + "/opt/ml/model", root + "/repository"}) {
    if (model_path::is_folder(folder) && !model_path::list_folder(folder).empty()) return {folder, folder};
  }
  if (cached.size() == 1) return cached[0];
  if (cached.size() > 1) {
    refuse("NIM's cache holds {} models, such as {} and {}. Set NIM_MODEL_NAME to one.", cached.size(),
           printable(cached[0].name), printable(cached[1].name));
  }
  refuse(
      "no model was named, and there is none in /opt/ml/model, /repository or NIM's cache (as safetensors). "
      "Run 'snug serve MODEL', or set HF_MODEL_ID.");
}

}  // namespace snug::server
