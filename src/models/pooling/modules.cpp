#include "models/pooling/modules.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"

namespace snug {
namespace {

using Mode = Pooling::Mode;

struct ModeName {
  std::string_view name;
  std::string_view old_key;
  Mode mode;
};
constexpr ModeName kModeNames[] = {
    {"cls", "pooling_mode_cls_token", Mode::first},
    {"max", "pooling_mode_max_tokens", Mode::max},
    {"mean", "pooling_mode_mean_tokens", Mode::mean},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Mode::sum_over_root},
    {"weightedmean", "pooling_mode_weightedmean_tokens", Mode::weighted_mean},
    {"lasttoken", "pooling_mode_lasttoken", Mode::last}};

std::vector<Mode> read_modes(const Config& config) {
  constexpr std::string_view kKey = "pooling_mode";
  std::vector<Mode> modes;
  if (!config.has(kKey)) {
    for (const ModeName& known : kModeNames) {
      if (config.flag(known.old_key, false)) modes.push_back(known.mode);
    }
    return modes.empty() ? std::vector{Mode::mean} : modes;
  }
  const Json& named = config.values()[kKey];
  for (const Json& name : named.is_array() ? named.array() : Json::Array(1, named)) {
    const ModeName* const known =
        std::ranges::find(kModeNames, name.is_string() ? name.string() : "", &ModeName::name);
    if (known == std::end(kModeNames)) config.refuse_unsupported(kKey);
    modes.push_back(known->mode);
  }
  if (modes.empty() || modes.size() > std::size(kModeNames)) config.refuse_unsupported(kKey);
  return modes;
}

void require_width(const Config& config, std::string_view key, uint32_t width) {
  if (config.size(key) != width)
    config.refuse_value(key, fmt::format("but the step before it gives {} numbers. Correct it.", width));
}

void add_dense(const Config& config, const std::string& layer, bool is_unseen, PoolingHead& head) {
  constexpr std::string_view kKey = "activation_function";
  if (config.flag("use_residual", false)) config.refuse_unsupported("use_residual");
  require_width(config, "in_features", head.width());
  head.linear(layer, config.size("out_features"), config.flag("bias", true) ? Bias::added : Bias::none,
              is_unseen);
  const std::string function = config.text(kKey, "torch.nn.Tanh");
  const std::string name = function.starts_with("torch.") ? function.substr(function.rfind('.') + 1) : "";
  if (name == "Tanh") {
    head.add(Pooling::Tanh{});
  } else if (name != "Identity") {
    if (name != "ReLU" && name != "GELU" && name != "SiLU") config.refuse_unsupported(kKey);
    head.add(Activate{head.model().activation_named(to_lower(name), kKey)});
  }
}

// The tokenizer's limit is often a huge number that stands for none.
void read_length(const Config& config, std::string_view key, TextRules& rules) {
  if (config.has(key)) rules.most_tokens = static_cast<uint32_t>(std::clamp(config.positive(key), 1.0, 1e9));
}

void read_tokenizer_settings(const Config& config, TextRules& rules) {
  const Config tokenizer = read_config_if_present(folder_of(config.path()), "tokenizer_config.json");
  read_length(tokenizer, tokenizer.spelling({"model_max_length", "max_len"}), rules);
  rules.keeps_end = tokenizer.text("truncation_side", "right") == "left";
  const Json& inputs = tokenizer.values()["model_input_names"];
  const std::string name = tokenizer.text("tokenizer_class", config.text("tokenizer_class", "Bert"));
  rules.has_token_types = inputs.is_array() ? inputs.dump().find("\"token_type_ids\"") != std::string::npos
                                            : name.starts_with("Bert");
}

void refuse_other_keys(const Config& config, std::initializer_list<std::string_view> known) {
  if (!config.values().is_object()) return;
  for (const auto& [key, value] : config.values().object()) {
    if (!value.is_null() && std::ranges::count(known, key) == 0) config.refuse_unsupported(key);
  }
}

void read_processing(const Config& processing, TextRules& rules) {
  for (const std::string_view part : {"common", "text"}) {
    const Config section = processing.section(part);
    refuse_other_keys(section, {"max_length", "padding", "padding_side", "pad_to_multiple_of", "truncation",
                                "return_tensors"});
    if (const Json& how = section.values()["truncation"]; how.is_string() && how.string() != "longest_first")
      section.refuse_unsupported("truncation");
    read_length(section, "max_length", rules);
  }
  const Config chat = processing.section("chat_template");
  for (const std::string_view key : {"restore_suffix", "continue_final_message", "chat_template"}) {
    if (chat.has(key)) chat.refuse_unsupported(key);
  }
  read_length(chat, "max_length", rules);
  rules.adds_generation_prompt = chat.flag("add_generation_prompt", false);
  if (!chat.values().is_object()) return;
  rules.template_variables = chat.values().object();
  std::erase_if(rules.template_variables,
                [](const auto& member) { return member.first == "add_generation_prompt"; });
}

void read_transformer_settings(const std::string& folder, TextRules& rules) {
  const Config config = read_config_if_present(folder, "sentence_bert_config.json");
  if (config.has("query_expansion")) config.refuse_unsupported("query_expansion");
  refuse_other_keys(config.section(config.spelling({"config_kwargs", "config_args"})), {"trust_remote_code"});
  read_length(config, "max_seq_length", rules);
  read_length(config.section(config.spelling({"processor_kwargs", "tokenizer_args"})), "model_max_length",
              rules);
  rules.lowers_case = config.flag("do_lower_case", false);
  const Config modalities = config.section("modality_config");
  if (const Config text = modalities.section("text"); text.text("method_output_name", "") == "pooler_output")
    text.refuse_unsupported("method_output_name");
  if (modalities.has("message")) rules.use_of_template = TextRules::Template::always;
  rules.has_content_parts = modalities.section("message").text("format", "flat") == "structured";
  read_processing(config.section("processing_kwargs"), rules);
}

void read_prompts(const Config& config, TextRules& rules) {
  const Config prompts = config.section("prompts");
  if (prompts.values().is_object()) {
    for (const auto& member : prompts.values().object())
      rules.prompts[member.first] = prompts.text(member.first, "");
  }
  if (!config.has("default_prompt_name")) return;
  const auto named = rules.prompts.find(config.text("default_prompt_name", ""));
  if (named == rules.prompts.end())
    config.refuse_value("default_prompt_name", "which is not among its 'prompts'. Correct it.");
  rules.default_prompt = named->second;
}

}  // namespace

Config read_config_if_present(const std::string& folder, const std::string& name) {
  const std::string path = join_path(folder, name);
  if (!model_path::is_file(path)) return {Json::Object(), path};
  // A tokenizer's settings may list a megabyte of added tokens.
  const auto is_token = [](const std::vector<std::string>& keys, Json& /*value*/) {
    return keys.size() == 2 && (keys[0] == "added_tokens_decoder" || keys[0].ends_with("special_tokens"));
  };
  if (name != "tokenizer_config.json") return Config::read(path);
  return {Json::parse(read_json_text(path, kMostPlannedSettingsBytes), path, is_token), path};
}

void check_modules(const std::string& folder, const std::vector<Module>& modules) {
  for (size_t index = 0; index < modules.size(); ++index) {
    const auto& [kind, place] = modules[index];
    const bool follows_pooling = index > 1 && modules[1].kind == "Pooling";
    const bool is_usual = index == 0 ? kind == "Transformer" && place.empty()
                          : index == 1
                              ? (kind == "Pooling" || kind == "LogitScore") && !place.empty()
                              : follows_pooling && (kind == "Normalize" || kind == "Dropout" ||
                                                    (modules[index].has_weights() && !place.empty()));
    if (is_usual) continue;
    refuse(
        "{}: module {} is {}, which snug does not support there. It runs a Transformer in the top folder, "
        "then "
        "Pooling, then any of Dense, LayerNorm and Normalize. Use such a model.",
        join_path(folder, "modules.json"), index, printable(kind));
  }
}

TextRules read_text_rules(const Config& config, const std::vector<Module>& modules, bool is_classifier) {
  const std::string folder = folder_of(config.path());
  TextRules rules;
  read_tokenizer_settings(config, rules);
  if (modules.empty()) {
    if (is_classifier) rules.use_of_template = TextRules::Template::for_pairs;
    return rules;
  }
  read_transformer_settings(folder, rules);
  read_prompts(read_config_if_present(folder, "config_sentence_transformers.json"), rules);
  return rules;
}

void add_modules(const std::string& folder, const std::vector<Module>& modules, PoolingHead& head,
                 Pooling& pooling) {
  for (const Module& module : std::span(modules).subspan(1)) {
    const std::string name = module.folder + "/config.json";
    const bool needs_config = module.kind != "Normalize" && module.kind != "Dropout";
    if (needs_config && !model_path::is_file(join_path(folder, name)))
      refuse("{}: there is no such file, though modules.json calls for it. Get the model again.",
             join_path(folder, name));
    const Config config =
        module.folder.empty() ? Config(Json::Object(), "") : read_config_if_present(folder, name);
    if (config.text("module_input_name", "sentence_embedding") != "sentence_embedding")
      config.refuse_unsupported("module_input_name");
    // A cross-encoder's last layer gives its scores.
    const std::string output = config.text("module_output_name", "sentence_embedding");
    if (output != "sentence_embedding" && (output != "scores" || &module != &modules.back()))
      config.refuse_unsupported("module_output_name");
    const bool is_unseen = !head.model().binder().has_any_under(module.folder + "/");
    if (module.kind == "Pooling") {
      head.pool(read_modes(config));
      pooling.pools_prompt = config.flag("include_prompt", true);
    } else if (module.kind == "Dense") {
      add_dense(config, module.folder + "/linear", is_unseen, head);
    } else if (module.kind == "LayerNorm") {
      require_width(config, "dimension", head.width());
      head.layer_norm(module.folder + "/norm", 1e-5, Bias::added, is_unseen);
    } else if (module.kind == "Normalize") {
      head.add(Pooling::Normalize{});
    }
    if (output == "scores") pooling.labels.resize(head.width());
  }
}

}  // namespace snug
