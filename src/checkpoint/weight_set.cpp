#include "checkpoint/weight_set.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/string_util.h"
#include "checkpoint/file_format.h"
#include "checkpoint/hub/selection.h"
#include "checkpoint/model_folder.h"
#include "checkpoint/shard_index.h"

namespace snug {
namespace {

constexpr std::string_view kIndexSuffix = ".index.json";
constexpr std::string_view kDigits = "0123456789";

// NAME-00002-of-00003.EXTENSION, in parts.
struct ShardName {
  std::string before, after;  // Around the first number.
  size_t digits;
  uint64_t count;

  static std::optional<ShardName> parse(const std::string& name) {
    const size_t of = name.rfind("-of-");
    if (of == std::string::npos || of == 0) return std::nullopt;
    const size_t first = name.find_last_not_of(kDigits, of - 1) + 1;
    const std::optional<uint64_t> number = parse_unsigned(name.substr(first, of - first));
    const std::optional<uint64_t> count = parse_unsigned(name.substr(of + 4, name.find('.', of) - of - 4));
    if (!number || !count || *count == 0 || *number > *count || *count > kMostShards) return std::nullopt;
    return ShardName{name.substr(0, first), name.substr(of), of - first, *count};
  }

  [[nodiscard]] std::string spell(uint64_t number, size_t width) const {
    return fmt::format("{}{:0{}}{}", before, number, width, after);
  }
};

// For one shard, all of them; for any other file, itself.
std::vector<std::string> shards_beside(FileTree& tree, const std::string& folder, const std::string& name) {
  const std::optional<ShardName> parts = ShardName::parse(name);
  if (!parts) return {name};
  const size_t digits = tree.has_file(join_path(folder, parts->spell(1, 1))) ? 1 : parts->digits;
  // Some count from 0, and then the last is either the count or one less.
  const bool has_zeroth = tree.has_file(join_path(folder, parts->spell(0, digits)));
  const bool ends_early = has_zeroth && !tree.has_file(join_path(folder, parts->spell(parts->count, digits)));
  std::vector<std::string> shards;
  for (uint64_t number = has_zeroth ? 0 : 1; number <= parts->count - (ends_early ? 1 : 0); ++number) {
    shards.push_back(parts->spell(number, digits));
  }
  return shards;
}

// Its shards may not exist.
WeightSet set_for(FileTree& tree, const std::string& folder, const std::string& entry) {
  if (!is_index_name(entry)) return {folder, entry, shards_beside(tree, folder, entry)};
  const std::string index = join_path(folder, entry);
  return {folder, entry, parse_shard_names(tree.read_text(index, kMostIndexBytes), index)};
}

size_t count_present(FileTree& tree, const WeightSet& set) {
  return std::ranges::count_if(
      set.shards, [&](const std::string& name) { return tree.has_file(join_path(set.folder, name)); });
}

WeightSet require_shards(FileTree& tree, WeightSet set) {
  for (size_t shard = 0; shard < set.shards.size(); ++shard) {
    if (tree.has_file(join_path(set.folder, set.shards[shard]))) continue;
    refuse(
        "{}: this file of weights ({} of {}) is missing. The download or copy may be unfinished; get the "
        "file again.",
        join_path(set.folder, printable(set.shards[shard])), shard + 1, set.shards.size());
  }
  return set;
}

// What AutoGPTQ says its file is called, which may no longer be so. Empty where it has left no settings.
std::optional<std::string> read_gptq_base_name(FileTree& tree, const std::string& folder) {
  const std::string path = join_path(folder, "quantize_config.json");
  if (!tree.has_file(path)) return std::nullopt;
  const Json name =
      parse_model_settings(tree.read_text(path, kMostSettingsFileBytes), path)["model_file_base_name"];
  return name.is_string() ? to_lower(name.string()) : "";
}

// Best first.
enum class Naming { usual_safetensors, named_by_gptq, like_gptq, usual_pytorch, other, consolidated, gguf };
enum class Layout { single, indexed, numbered, stray };

struct Rank {
  Naming naming;
  bool is_pytorch;
  Layout layout;

  auto operator<=>(const Rank&) const = default;
};

Rank rank_of(const std::string& name, const std::optional<std::string>& gptq_base_name) {
  if (is_gguf_name(name)) return {Naming::gguf, false, Layout::single};
  std::string stem = to_lower(name);
  Layout layout = Layout::single;
  if (is_index_name(stem)) {
    stem.resize(stem.size() - kIndexSuffix.size());
    layout = Layout::indexed;
  }
  const bool is_pytorch = !stem.ends_with(".safetensors");
  const bool is_bin = stem.ends_with(".bin");
  if (const std::optional<ShardName> parts = ShardName::parse(stem)) {
    stem = parts->before.substr(0, parts->before.find_last_not_of("-_.") + 1);
    layout = Layout::numbered;
  } else {
    stem.resize(stem.rfind('.'));
  }
  const auto naming = [&] {
    if (stem == "model" && !is_pytorch) return Naming::usual_safetensors;
    if (stem == gptq_base_name) return Naming::named_by_gptq;
    if (gptq_base_name && stem.find("gptq") != std::string::npos) return Naming::like_gptq;
    if (stem == "pytorch_model" && (is_bin || !is_pytorch)) return Naming::usual_pytorch;
    // Mistral's and Meta's second copy, under other tensor names.
    return stem.starts_with("consolidated") ? Naming::consolidated : Naming::other;
  };
  // Under an odd name, a lone file is likelier to be a stray than shards are.
  if (naming() == Naming::other && layout == Layout::single) layout = Layout::stray;
  return {naming(), is_pytorch, layout};
}

// Each set of weights in the folder, under the name of its index or its first file.
std::map<Rank, std::vector<std::string>> rank_entries(FileTree& tree, const std::string& folder) {
  const std::optional<std::string> gptq_base_name = read_gptq_base_name(tree, folder);
  std::map<Rank, std::vector<std::string>> entries;
  std::set<std::pair<std::string, std::string>> numbered_sets;
  for (const std::string& name : tree.list(folder)) {
    const size_t suffix_bytes = is_index_name(name) ? kIndexSuffix.size() : 0;
    if (!is_weights_name(name.substr(0, name.size() - suffix_bytes)) ||
        tree.has_folder(join_path(folder, name)))
      continue;
    const std::optional<ShardName> parts = ShardName::parse(name);
    if (parts && !numbered_sets.emplace(parts->before, parts->after).second) continue;
    entries[rank_of(name, gptq_base_name)].push_back(name);
  }
  return entries;
}

[[noreturn]] void refuse_several(const std::string& folder, const std::vector<std::string>& entries) {
  refuse("{}: it holds several sets of weights ({}). Give the path of the file to use.", folder,
         printable(join(entries, ", ")));
}

std::string read_named_weights(FileTree& tree, const std::string& folder) {
  const std::string path = join_path(folder, "config.json");
  if (!tree.has_file(path)) return "";
  const std::string text = tree.read_text(path, kMostSettingsFileBytes);
  // Any other config is parsed only where it is used, which beside a GGUF file is never.
  if (text.find(hub::kWeightsKey) == std::string::npos) return "";
  return hub::named_weights({parse_model_settings(text, path), path});
}

WeightSet choose_in_folder(FileTree& tree, const std::string& folder) {
  if (const std::string named = read_named_weights(tree, folder); !named.empty()) {
    return tree.has_file(join_path(folder, named)) ? set_for(tree, folder, named)
                                                   : WeightSet{folder, named, {named}};
  }
  std::optional<WeightSet> unfinished;  // The best set that has only some of its files.
  std::optional<WeightSet> absent;      // The best with none: an index left from another form of the model.
  for (const auto& [rank, entries] : rank_entries(tree, folder)) {
    // A whole copy under a usual name may stand in for an unfinished one. A stray file may not.
    if (unfinished && rank.naming >= Naming::other) break;
    std::vector<WeightSet> sets;
    for (const std::string& entry : entries) {
      WeightSet set = set_for(tree, folder, entry);
      const size_t present = count_present(tree, set);
      std::optional<WeightSet>& lacking = present == 0 ? absent : unfinished;
      if (present == set.shards.size()) {
        sets.push_back(std::move(set));
      } else if (!lacking) {
        lacking = std::move(set);
      }
    }
    if (sets.size() == 1) return sets[0];
    if (sets.size() > 1) refuse_several(folder, entries);
  }
  if (unfinished || absent) return unfinished ? *unfinished : *absent;
  refuse_other_weights(tree, folder);
  refuse(
      "{}: it holds no model.safetensors, pytorch_model.bin, shards of either or GGUF file. Give the folder "
      "with the weights, or the model's Hub id.",
      folder);
}

}  // namespace

std::vector<std::string> name_all_parts(const std::string& name) {
  const std::optional<ShardName> parts = ShardName::parse(name);
  if (!parts) return {name};
  std::vector<std::string> names;
  for (uint64_t number = 1; number <= parts->count; ++number)
    names.push_back(parts->spell(number, parts->digits));
  return names;
}

std::optional<std::string> find_gguf(FileTree& tree, const std::string& folder) {
  const std::vector<std::string> names = tree.list(folder);
  if (std::ranges::none_of(names, is_gguf_name)) return std::nullopt;
  const std::map<Rank, std::vector<std::string>> entries = rank_entries(tree, folder);
  // Other weights win only where they have their config.
  if (entries.empty() || (entries.size() > 1 && std::ranges::count(names, "config.json") > 0))
    return std::nullopt;
  const auto& [rank, models] = *entries.rbegin();
  if (rank.naming != Naming::gguf) return std::nullopt;
  if (models.size() > 1) refuse_several(folder, models);
  return join_path(folder, models[0]);
}

WeightSet find_weight_set(FileTree& tree, const std::string& path) {
  return require_shards(tree, tree.has_folder(path) ? choose_in_folder(tree, path)
                                                    : set_for(tree, folder_of(path), name_of(path)));
}

}  // namespace snug
