#include "checkpoint/hub/selection.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/reading_room.h"
#include "checkpoint/shard_index.h"

namespace snug::hub {
namespace {

constexpr size_t kMostExtraTemplates = 64;
constexpr const char* kSingleName = "model.safetensors";
constexpr const char* kIndexName = "model.safetensors.index.json";

bool is_tokenizer_name(std::string_view name) {
  constexpr std::string_view kNames[] = {
      "tokenizer.json",    "tokenizer_config.json", "special_tokens_map.json",
      "added_tokens.json", "tokenizer.model",       "vocab.json",
      "merges.txt",        "chat_template.jinja"};
  return std::ranges::count(kNames, name) > 0;
}

// The one safetensors file at the top level, where it has a name of its own; else empty.
std::string lone_safetensors(const std::vector<std::string>& names) {
  std::string lone;
  for (const std::string& name : names) {
    if (name == kSingleName || name == kIndexName) return "";
    if (!name.ends_with(".safetensors") || name.find('/') != std::string::npos ||
        name.starts_with("consolidated") || name.starts_with("adapter_")) {
      continue;
    }
    if (!lone.empty() || name.find("-of-0") != std::string::npos) return "";
    lone = name;
  }
  return lone;
}

}  // namespace

std::vector<std::string> choose_small_files(const std::vector<std::string>& names,
                                            const std::function<bool(const std::string&)>& exists) {
  std::vector<std::string> chosen;
  const auto take = [&](const char* name) {
    if (!exists(name)) return false;
    chosen.emplace_back(name);
    return true;
  };
  for (const char* name :
       {"config.json", "generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
        "chat_template.jinja", "chat_template.json", "quantize_config.json", "quant_config.json",
        "hf_quant_config.json", "modules.json", "preprocessor_config.json", "processor_config.json"}) {
    take(name);
  }
  for (const char* name : kAdapterConfigs) take(name);
  if (!take("tokenizer.json")) {
    for (const char* name : {"tokenizer.model", "spiece.model", "tekken.json", "tiktoken.model", "vocab.json",
                             "merges.txt", "vocab.txt", "added_tokens.json"}) {
      take(name);
    }
  }
  size_t templates = 0;
  for (const std::string& name : names) {
    if (name.starts_with("adapter/") && is_tokenizer_name(name.substr(8))) chosen.push_back(name);
    if (!name.starts_with("additional_chat_templates/") || !name.ends_with(".jinja")) continue;
    if (++templates > kMostExtraTemplates) {
      refuse(
          "additional_chat_templates/: more than the limit of {} templates. Check that this is the right "
          "model.",
          kMostExtraTemplates);
    }
    chosen.push_back(name);
  }
  return chosen;
}

std::vector<std::string> weight_candidates(const std::vector<std::string>& names, const std::string& named) {
  if (!named.empty()) return {named};
  std::vector<std::string> candidates = {kSingleName, kIndexName, lone_safetensors(names),
                                         "pytorch_model.bin", "pytorch_model.bin.index.json"};
  std::erase(candidates, "");
  return candidates;
}

std::string named_weights(const Config& config) {
  std::string name = config.text(kWeightsKey, "");
  const bool is_safetensors = name.ends_with(".safetensors") || name.ends_with(".safetensors.index.json");
  if (config.has(kWeightsKey) && !(is_safetensors && is_safe_path(name)))
    config.refuse_value(kWeightsKey,
                        "but must name a safetensors file or index in the model's folder. Correct it.");
  return name;
}

std::vector<std::string> parse_safe_shard_names(std::string_view index_text, std::string_view source) {
  std::vector<std::string> shards = parse_shard_names(index_text, source);
  for (const std::string& name : shards) {
    if (is_safe_path(name)) continue;
    refuse("{}: '{}' is not the name of a file in the model's folder. Choose another revision or model.",
           source, printable(name));
  }
  return shards;
}

std::vector<std::string> read_shard_names(const std::string& index_path) {
  return parse_safe_shard_names(read_json_text(index_path, kMostIndexBytes), index_path);
}

}  // namespace snug::hub
