#include "text/loading/tokenizer_config.h"

#include <array>

#include "base/error.h"
#include "base/string_util.h"
#include "base/utf8.h"
#include "checkpoint/model_path.h"

namespace snug {
namespace {

constexpr std::string_view kNumberedTokens = "added_tokens_decoder";
constexpr std::array<std::string_view, 7> kNamedTokens = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                          "pad_token", "cls_token", "mask_token"};
constexpr std::array<std::string_view, 2> kTokenLists = {"additional_special_tokens", "extra_special_tokens"};

bool is_not_one_token(std::string_view path) { return !path.empty() && !path.ends_with("_token"); }

std::optional<JsonFile> read_if_present(const std::string& folder, std::string_view name,
                                        const JsonFile::IsTable& is_table) {
  const std::string path = join_path(folder, name);
  if (!model_path::is_file(path)) return std::nullopt;
  return JsonFile(path, is_table);
}

// A string, or an object with flags.
AddedToken read_special_token(const Json& value, const std::string& path) {
  if (value.is_string() && find_invalid_utf8(value.string()) == std::string::npos) {
    return {.content = value.string(), .authority = AddedToken::Authority::named_special};
  }
  AddedToken token = AddedToken::from(Settings(value, path + ": a special token"), true);
  token.special = true;
  token.authority = AddedToken::Authority::named_special;
  return token;
}

}  // namespace

TokenizerConfig::TokenizerConfig(const std::string& folder)
    : config_(read_if_present(folder, "tokenizer_config.json", is_not_one_token)),
      special_tokens_map_(read_if_present(folder, "special_tokens_map.json", is_not_one_token)) {
  if (!config_ || config_->table(kNumberedTokens) == nullptr) {
    added_tokens_ = read_if_present(folder, "added_tokens.json", [](std::string_view) { return true; });
  }
  for (const std::string_view key :
       {"split_special_tokens", "fix_mistral_regex", "sanitize_control_tokens"}) {
    if (settings().flag(key, false)) settings().refuse_unsupported(fmt::format("the setting '{}'", key));
  }
  find_class(folder);
  // For the names of its start and end tokens.
  if (class_ == nullptr && model_path::is_file(join_path(folder, "tekken.json")))
    class_ = TokenizerClass::named("LlamaTokenizer");
}

Settings TokenizerConfig::settings() const {
  static const Json kNothing;
  return config_ ? Settings(config_->outline(), config_->path()) : Settings(kNothing, "");
}

void TokenizerConfig::find_class(const std::string& folder) {
  const auto take_class = [&](const Settings& from) {
    if (!from.has("tokenizer_class")) return false;
    stated_class_ = fmt::format("the tokenizer_class '{}'", printable(from.word("tokenizer_class")));
    class_ = TokenizerClass::named(from.word("tokenizer_class"));
    return true;
  };
  if (take_class(settings())) return;
  const auto file =
      read_if_present(folder, "config.json", [](std::string_view path) { return !path.empty(); });
  if (!file) return;
  model_config_bytes_ = file->peak_bytes();
  const Settings model(file->outline(), file->path());
  if (take_class(model) || !model.has("model_type")) return;
  stated_class_ = fmt::format("the model_type '{}'", printable(model.word("model_type")));
  class_ = TokenizerClass::of_model_type(model.word("model_type"));
}

const TokenizerClass& TokenizerConfig::require_class(std::string_view otherwise,
                                                     std::string_view vocabulary_path) {
  if (stated_class_.empty()) class_ = TokenizerClass::named(otherwise);
  if (class_ == nullptr || !class_->reads_files_like(*TokenizerClass::named(otherwise))) {
    refuse(
        "{}: snug does not know how {} uses this file. Add a tokenizer.json to the folder: transformers "
        "writes one with save_pretrained().",
        vocabulary_path, stated_class_);
  }
  return *class_;
}

// special_tokens_map.json is the older file. It wins unless the config is of the kind that replaced it.
const JsonFile* TokenizerConfig::file_with(std::string_view key) const {
  const auto if_it_has = [&](const std::optional<JsonFile>& file) {
    return file && (file->outline().find(key) != nullptr || file->table(key) != nullptr) ? &*file : nullptr;
  };
  const JsonFile* const config = if_it_has(config_);
  const JsonFile* const map = if_it_has(special_tokens_map_);
  return map == nullptr || (config != nullptr && config->table(kNumberedTokens) != nullptr) ? config : map;
}

std::string_view TokenizerConfig::named_token(std::string_view key) const {
  if (const JsonFile* const file = file_with(key)) {
    const Json& value = file->outline()[key];
    return value.is_null() ? "" : read_special_token(value, file->path()).content;
  }
  if (class_ == nullptr) return "";
  if (key == "bos_token") return class_->bos_token;
  if (key == "eos_token") return class_->eos_token;
  if (key == "unk_token") return class_->unk_token;
  return key == "pad_token" ? class_->pad_token : "";
}

void TokenizerConfig::for_each_numbered_token(const AddedTokenVisitor& visit) const {
  if (config_) {
    config_->for_each_item(kNumberedTokens, [&](std::string_view id, const Json& value) {
      const Settings entry(value, fmt::format("{}: {}", config_->path(), kNumberedTokens));
      AddedToken token = AddedToken::from(entry, false);
      const uint64_t number = parse_unsigned(id).value_or(kNoToken);
      if (number >= kNoToken) entry.refuse_damaged(fmt::format("'{}' is not an id", printable(id)));
      token.stated_id = static_cast<uint32_t>(number);
      visit(token);
    });
  }
  if (!added_tokens_) return;
  added_tokens_->for_each_item("", [&](std::string_view content, const Json& id) {
    const Json entry = Json::Object{{"content", std::string(content)}, {"id", id}};
    AddedToken token = AddedToken::from(Settings(entry, added_tokens_->path()), false);
    token.authority = AddedToken::Authority::id_only;
    visit(token);
  });
}

void TokenizerConfig::for_each_named_token(const AddedTokenVisitor& visit) const {
  for (const std::string_view key : kNamedTokens) {
    const JsonFile* const file = file_with(key);
    if (file != nullptr && !file->outline()[key].is_null()) {
      visit(read_special_token(file->outline()[key], file->path()));
    }
  }
  for (const std::string_view key : kTokenLists) {
    const JsonFile* const file = file_with(key);
    if (file == nullptr) continue;
    file->for_each_item(
        key, [&](std::string_view, const Json& value) { visit(read_special_token(value, file->path())); });
  }
}

uint64_t TokenizerConfig::peak_bytes() const {
  uint64_t bytes = model_config_bytes_;
  for (const auto* file : {&config_, &special_tokens_map_, &added_tokens_}) {
    if (*file) bytes += (*file)->peak_bytes();
  }
  return bytes;
}

}  // namespace snug
