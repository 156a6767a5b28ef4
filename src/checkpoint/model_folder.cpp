#include "checkpoint/model_folder.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/string_util.h"
#include "checkpoint/file_format.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/hub/selection.h"

namespace snug {
namespace {

constexpr size_t kMostDepth = 16;
constexpr size_t kMostFolders = 10'000;  // Links can make a small archive look endless.

bool is_part_of_model(const std::string& name) {
  for (const char* usual : {"config.json", "tokenizer.json", "tokenizer.model", "spiece.model", "tekken.json",
                            "tiktoken.model", "vocab.json"}) {
    if (name == usual) return true;
  }
  const bool is_likely_weights = name.ends_with(".safetensors") || name.starts_with("pytorch_model");
  return (is_likely_weights && is_weights_name(name)) || is_gguf_name(name) || is_adapter_name(name) ||
         !foreign_format_of(name).empty();
}

// A folder that we come across, such as lost+found, may be closed to us.
std::vector<std::string> list_if_allowed(FileTree& tree, const std::string& folder) {
  try {
    return tree.list(folder);
  } catch (const Error&) {
    return {};
  }
}

// In models--OWNER--NAME, only the snapshot of the main branch if there is one.
std::vector<std::string> folders_in(FileTree& tree, const std::string& folder) {
  const std::string snapshots = join_path(folder, "snapshots");
  const bool is_hub_cache = tree.has_folder(snapshots);
  if (const std::string ref = join_path(folder, "refs/main"); is_hub_cache && tree.has_file(ref)) {
    const std::string commit(trim(tree.read_text(ref, kKiB)));
    const std::string snapshot = join_path(snapshots, commit);
    if (hub::is_safe_word(commit) && tree.has_folder(snapshot)) return {snapshot};
  }
  const std::string& parent = is_hub_cache ? snapshots : folder;
  std::vector<std::string> folders;
  for (const std::string& name : list_if_allowed(tree, parent)) {
    if (name.starts_with('.') || name == "__MACOSX") continue;
    if (tree.has_folder(join_path(parent, name))) folders.push_back(join_path(parent, name));
  }
  return folders;
}

// Unless that would leave none.
template <typename Predicate>
void prefer(std::vector<std::string>& paths, const Predicate& is_better) {
  if (std::ranges::any_of(paths, is_better)) std::erase_if(paths, std::not_fn(is_better));
}

enum class Search { nearby, everywhere };

std::optional<std::string> search_for_model(FileTree& tree, const std::string& top, Search search) {
  if (std::ranges::any_of(tree.list(top), is_part_of_model)) return top;
  std::vector<std::string> level = {top};
  size_t seen = 0;
  for (size_t depth = 0; depth < kMostDepth && (search == Search::everywhere || level.size() == 1); ++depth) {
    std::vector<std::string> below;
    std::vector<std::string> models;
    for (const std::string& parent : level) {
      for (std::string& folder : folders_in(tree, parent)) {
        if (++seen > kMostFolders) return std::nullopt;
        const bool is_model = std::ranges::any_of(list_if_allowed(tree, folder), is_part_of_model);
        (is_model ? models : below).push_back(std::move(folder));
      }
    }
    prefer(models, [](const std::string& folder) { return name_of(folder) != "code"; });
    // A model beside an adapter's folder is its base, and not what was trained.
    prefer(models, [&](const std::string& folder) {
      return tree.has_file(join_path(folder, "config.json")) ||
             tree.has_file(join_path(folder, "adapter_config.json"));
    });
    if (models.size() == 1) return models[0];
    if (models.size() > 1) {
      for (std::string& folder : models) folder.erase(0, join_path(top, "").size());
      refuse("{}: it holds several models ({}). Give the path of the one to use, such as '{}'.", top,
             printable(join(models, ", ")), join_path(top, printable(models.back())));
    }
    level = std::move(below);
  }
  return std::nullopt;
}

}  // namespace

std::string find_model_folder(FileTree& tree, const std::string& top) {
  return search_for_model(tree, top, Search::nearby).value_or(top);
}

std::string require_model_folder(FileTree& tree, const std::string& top) {
  const std::optional<std::string> folder = search_for_model(tree, top, Search::everywhere);
  if (!folder) {
    const std::string names = printable(join(tree.list(top), ", "));
    refuse(
        "{}: the archive has no config.json or weights; it holds {}. Check that it is the model's archive.",
        top, names.empty() ? "nothing" : names);
  }
  return *folder;
}

std::optional<std::string> find_archive(FileTree& tree, const std::string& folder) {
  std::vector<std::string> names = tree.list(folder);
  if (std::ranges::any_of(names, is_part_of_model)) return std::nullopt;
  std::erase_if(names, [&](const std::string& name) {
    return name.starts_with('.') || !is_archive_name(name) || !tree.has_file(join_path(folder, name));
  });
  prefer(names, [](const std::string& name) { return name.starts_with("model."); });
  if (names.size() > 1) {
    refuse("{}: it holds several archives ({}). Give the path of the one to use.", folder,
           printable(join(names, ", ")));
  }
  if (names.empty()) return std::nullopt;
  return join_path(folder, names[0]);
}

std::vector<std::string> find_settings_files(FileTree& tree, const std::string& folder) {
  std::vector<std::string> names = tree.list(folder);
  for (const std::string below : {"additional_chat_templates", "adapter"}) {
    if (!tree.has_folder(join_path(folder, below))) continue;
    for (const std::string& name : tree.list(join_path(folder, below)))
      names.push_back(join_path(below, name));
  }
  const auto is_listed = [&](const std::string& name) { return std::ranges::count(names, name) > 0; };
  std::vector<std::string> chosen = hub::choose_small_files(names, is_listed);
  if (const std::string added = "added_tokens.json";
      is_listed(added) && std::ranges::count(chosen, added) == 0) {
    chosen.push_back(added);
  }
  for (const std::string& name : chosen) {
    if (tree.has_file(join_path(folder, name))) continue;
    refuse(
        "{}: this is a broken link, or not a file. If the folder was copied from a Hub cache, copy it again "
        "with 'cp -rL'.",
        join_path(folder, printable(name)));
  }
  return chosen;
}

bool has_code_folder(FileTree& tree, const std::string& top, const std::string& folder) {
  const std::string path = join_path(folder, "");
  for (size_t end = join_path(top, "").size() - 1; end != std::string::npos; end = path.find('/', end + 1)) {
    const std::string code = path.substr(0, end + 1) + "code/";
    if (!path.starts_with(code) && tree.has_folder(code)) return true;
  }
  return false;
}

void refuse_other_weights(FileTree& tree, const std::string& folder) {
  const std::vector<std::string> names = tree.list(folder);
  if (std::ranges::any_of(names, is_weights_name)) return;
  for (const std::string& name : names) {
    const std::string_view format = foreign_format_of(name);
    if (!format.empty()) refuse_foreign_format(join_path(folder, printable(name)), format);
  }
}

std::string find_adapter(FileTree& tree, const std::string& folder) {
  if (tree.has_file(join_path(folder, hub::kAdapterConfigs[0]))) return folder;
  const std::string below = join_path(folder, hub::kAdapterConfigs[1]);
  return tree.has_file(below) ? folder_of(below) : "";
}

bool is_only_adapter(FileTree& tree, const std::string& folder) {
  const std::vector<std::string> names = tree.list(folder);
  if (std::ranges::any_of(names, is_weights_name) || std::ranges::any_of(names, is_index_name)) return false;
  if (!find_adapter(tree, folder).empty()) return true;
  if (std::ranges::none_of(names, is_adapter_name)) return false;
  refuse(
      "{}: it holds an adapter's weights, but no adapter_config.json. Copy that from where PEFT saved them.",
      folder);
}

std::string find_adapter_weights(FileTree& tree, const std::string& folder) {
  for (const char* const name : hub::kAdapterWeights) {
    if (tree.has_file(join_path(folder, name))) return join_path(folder, name);
  }
  refuse(
      "{}: it holds an adapter_config.json, but no adapter_model.safetensors or adapter_model.bin. Get the "
      "adapter again; or, if it has been merged, remove its config.",
      folder);
}

}  // namespace snug
