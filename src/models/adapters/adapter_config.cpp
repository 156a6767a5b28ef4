#include "models/adapters/adapter_config.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/string_util.h"
#include "text/unicode/regex.h"

namespace snug {
namespace {

// Read here, told by the tensors themselves, or only of use while training. Any other setting must be off.
constexpr std::string_view kKnownKeys =
    "peft_type r lora_alpha rank_pattern alpha_pattern use_rslora use_dora modules_to_save target_parameters "
    "trainable_token_indices init_lora_weights base_model_name_or_path revision "
    "target_modules exclude_modules layers_to_transform layers_pattern bias lora_bias fan_in_fan_out "
    "ensure_weight_tying modules_to_tie target_modules_to_tie task_type "
    "auto_mapping peft_version inference_mode lora_dropout megatron_core megatron_config qalora_group_size "
    "eva_config corda_config astra_config lora_ga_config loftq_config velora_config monteclora_config "
    "runtime_config merge_weights loraplus_lr_ratio loraplus_lr_embedding lorap_lr_ratio lorap_emb_lr "
    "lora_dtype "
    "unsloth_fixed";

bool is_off(const Json& value) {
  return value.is_null() || (value.is_bool() && !value.boolean()) ||
         (value.is_array() && value.array().empty()) || (value.is_object() && value.object().empty());
}

bool is_named(std::string_view module, std::string_view name) {
  return module == name || module.ends_with(fmt::format(".{}", name));
}

// The others move a part of the base's own weights into the adapter, and leave a base that is not saved.
bool keeps_base(const Json& start) {
  if (!start.is_string()) return true;
  const std::string name = to_lower(start.string());
  return name == "gaussian" || name == "eva" || name == "orthogonal" || name == "mica" || name == "nora";
}

}  // namespace

AdapterConfig::AdapterConfig(Config config) : config_(std::move(config)) {
  if (config_.text("peft_type", "") != "LORA") {
    config_.refuse_value(
        "peft_type",
        "but snug supports only LoRA adapters. Merge this one into its base model with PEFT's "
        "merge_and_unload(), and give the result.");
  }
  const std::vector<std::string_view> known = split(kKnownKeys, ' ');
  for (const auto& [key, value] : config_.values().object()) {
    if (std::ranges::find(known, key) != known.end() || is_off(value)) continue;
    config_.refuse_value(key,
                         "which snug does not support, and which may change the answer. Use an adapter "
                         "that was trained without it.");
  }
  if (!keeps_base(config_.values()["init_lora_weights"])) {
    config_.refuse_value(
        "init_lora_weights",
        "which changes the base model's own weights, and snug does not support that. Save "
        "the adapter again with PEFT's path_initial_model_for_weight_conversion, or merge it.");
  }
  for (const std::string_view key : {"rank_pattern", "alpha_pattern"}) {
    const Config patterns = config_.section(key);
    if (patterns.values().is_object() && patterns.values().object().size() > kMostPatterns)
      config_.refuse_value(key, fmt::format("but the limit is {} patterns. Correct it.", kMostPatterns));
  }
}

std::vector<double> AdapterConfig::by_pattern(std::string_view key, const std::vector<std::string>& modules,
                                              double fallback) const {
  std::vector<double> values(modules.size(), fallback);
  const Config patterns = config_.section(key);
  if (!patterns.values().is_object()) return values;
  RegexMatcher matcher;
  const Json::Object& all = patterns.values().object();
  for (auto pattern = all.rbegin(); pattern != all.rend(); ++pattern) {
    const double value = patterns.number(pattern->first);
    const Regex regex = Regex::oniguruma(fmt::format(R"(\A(?:.*\.)?(?:{})$)", pattern->first),
                                         fmt::format("{}: '{}'", config_.path(), key));
    for (size_t index = 0; index < modules.size(); ++index) {
      matcher.for_each_part(regex, modules[index], [&](std::string_view /*part*/, bool is_match) {
        if (is_match) values[index] = value;
      });
    }
  }
  return values;
}

std::vector<AdapterConfig::Scaling> AdapterConfig::scalings_of(
    const std::vector<std::string>& modules) const {
  const std::vector<double> ranks = by_pattern("rank_pattern", modules, config_.size("r", 8));
  const std::vector<double> alphas = by_pattern("alpha_pattern", modules, config_.number("lora_alpha", 8));
  const bool is_stabilised = config_.flag("use_rslora", false);
  std::vector<Scaling> scalings;
  for (size_t index = 0; index < modules.size(); ++index) {
    const double rank = ranks[index];
    if (rank < 1 || rank > kMostRank || rank != std::floor(rank)) {
      refuse("{}: the rank of '{}' is {}, but must be a whole number from 1 to {}. Correct it.",
             config_.path(), printable(modules[index]), rank, kMostRank);
    }
    const double scale = alphas[index] / (is_stabilised ? std::sqrt(rank) : rank);
    if (!(std::abs(scale) < 1e30))
      refuse("{}: the alpha of '{}' is {}. Correct it.", config_.path(), printable(modules[index]),
             alphas[index]);
    scalings.push_back({static_cast<uint32_t>(rank), static_cast<float>(scale)});
  }
  return scalings;
}

bool AdapterConfig::lists(std::string_view key, std::string_view name) const {
  const Json& list = config_.values()[key];
  return list.is_array() && std::ranges::any_of(list.array(), [&](const Json& item) {
           return item.is_string() && is_named(name, item.string());
         });
}

std::vector<TokenId> AdapterConfig::trained_tokens(std::string_view module) const {
  constexpr std::string_view kKey = "trainable_token_indices";
  const Json& by_module = config_.values()[kKey];
  if (!by_module.is_object()) return config_.ids(kKey);
  const auto own = std::ranges::find_if(by_module.object(),
                                        [&](const auto& entry) { return is_named(module, entry.first); });
  // A head that is tied to the embedding has the same tokens.
  if (by_module.object().empty()) return {};
  return config_.section(kKey).ids((own != by_module.object().end() ? *own : by_module.object()[0]).first);
}

}  // namespace snug
