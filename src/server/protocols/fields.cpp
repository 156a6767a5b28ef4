#include "server/protocols/fields.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/string_util.h"
#include "server/limits.h"

namespace snug::server {
namespace {

bool is_empty(const Json& value) {
  return value.is_null() || (value.is_array() && value.array().empty()) ||
         (value.is_object() && value.object().empty()) || (value.is_string() && value.string().empty());
}

bool is_whole(const Json& value) { return value.is_number() && value.number() == std::floor(value.number()); }

size_t count_values(const Json& value) {
  size_t count = 1;
  for (size_t i = 0; value.is_array() && i < value.array().size(); ++i)
    count += count_values(value.array()[i]);
  for (size_t i = 0; value.is_object() && i < value.object().size(); ++i)
    count += count_values(value.object()[i].second);
  return count;
}

}  // namespace

void reject_field(std::string_view name, std::string_view complaint) {
  throw Rejection{Rejection::Kind::invalid, fmt::format("`{}` {}", printable(name), complaint),
                  printable(name)};
}

Json parse_body(std::string_view body, size_t most_values) {
  size_t count = 0;
  Json value;
  try {
    value = Json::parse(body, "the body", [&](const std::vector<std::string>& /*path*/, Json& /*value*/) {
      if (++count <= most_values) return false;
      throw Rejection{Rejection::Kind::too_large,
                      fmt::format("the body holds more than {} JSON values.", most_values)};
    });
  } catch (const Error& error) {
    const std::string_view message = error.what();  // Its last sentence is advice about files.
    throw Rejection{Rejection::Kind::malformed, std::string(message.substr(0, message.rfind(". ") + 1))};
  }
  if (!value.is_object()) throw Rejection{Rejection::Kind::invalid, "the body must be a JSON object."};
  return value;
}

Json parse_inner(std::string_view text, std::string_view name, size_t& values_left) {
  try {
    return Json::parse(text, "it", [&](const std::vector<std::string>& /*path*/, Json& /*value*/) {
      if (values_left-- == 0)
        reject_field(name, "holds too many JSON values, counting those inside its strings");
      return false;
    });
  } catch (const Error&) {
    reject_field(name, fmt::format("holds '{}' where there must be valid JSON", printable(text)));
  }
}

Fields::Fields(const Json& object, std::string_view name) : object_(object) {
  if (!object.is_object() && !object.is_null()) reject_field(name, "must be an object");
}

size_t Fields::values_left_of(size_t most) const { return most - std::min(most, count_values(object_)); }

bool Fields::has_any(std::initializer_list<std::string_view> names) const {
  return std::ranges::any_of(names, [&](std::string_view name) { return has(name); });
}

std::optional<bool> Fields::flag(std::string_view name) const {
  if (!has(name)) return std::nullopt;
  if (!object_[name].is_bool()) reject_field(name, "must be true or false");
  return object_[name].boolean();
}

std::optional<double> Fields::number(std::string_view name, Interval allowed) const {
  if (!has(name)) return std::nullopt;
  const double value = object_[name].is_number() ? object_[name].number() : NAN;
  if ((allowed.leaves_out_least ? value > allowed.least : value >= allowed.least) &&
      (allowed.leaves_out_most ? value < allowed.most : value <= allowed.most)) {
    return value;
  }
  std::string range =
      fmt::format("must be a number {} {}", allowed.leaves_out_least ? ">" : ">=", allowed.least);
  if (allowed.most < Interval{}.most)
    range += fmt::format(" and {} {}", allowed.leaves_out_most ? "<" : "<=", allowed.most);
  reject_field(name, range);
}

std::optional<uint32_t> Fields::count(std::string_view name, uint32_t least, uint32_t most) const {
  const Json& value = object_[name];
  if (value.is_null()) return std::nullopt;
  if (!is_whole(value) || value.number() < least || value.number() > most)
    reject_field(name, fmt::format("must be a whole number from {} to {}", least, most));
  return static_cast<uint32_t>(value.number());
}

std::optional<uint64_t> Fields::seed() const {
  const Json& value = object_["seed"];
  if (value.is_null()) return std::nullopt;
  if (value.is_integer()) return static_cast<uint64_t>(value.integer());
  if (!is_whole(value) || value.number() < 0 || value.number() > 0x1p64)
    reject_field("seed", "must be a whole number of 64 bits");
  return value.number() == 0x1p64 ? UINT64_MAX : static_cast<uint64_t>(value.number());
}

std::vector<std::string> Fields::stops(std::string_view name, size_t most) const {
  const Json& value = object_[name];
  if (value.is_null()) return {};
  if (value.is_array() && value.array().size() > most)
    reject_field(name,
                 fmt::format("supports up to {} stop sequences. Given: {}", most, value.array().size()));
  std::vector<std::string> stops;
  for (const Json& stop : value.is_array() ? value.array() : Json::Array(1, value)) {
    if (!stop.is_string() || stop.string().size() > kMostStopBytes)
      reject_field(name, fmt::format("must hold strings of at most {} bytes", kMostStopBytes));
    stops.push_back(stop.string());
  }
  return stops;
}

void Fields::reject_unless(std::string_view name, const Json& neutral) const {
  const Json& value = object_[name];
  const bool is_neutral = value.is_number() && neutral.is_number() ? value.number() == neutral.number()
                                                                   : value.dump() == neutral.dump();
  if (is_empty(value) || is_neutral) return;
  reject_field(name, neutral.is_null()
                         ? "is not supported. Leave it out"
                         : fmt::format("is supported only as {}. Leave it out", neutral.dump()));
}

void Fields::reject_unsupported(std::initializer_list<std::string_view> supported_here) const {
  const auto is_supported = [&](std::string_view name) {
    return std::ranges::count(supported_here, name) > 0;
  };
  for (const std::string_view name :
       {"grammar",           "adapter_id",        "tools",         "functions",          "suffix",
        "guided_json",       "guided_regex",      "guided_choice", "guided_grammar",     "structured_outputs",
        "structural_tag",    "allowed_token_ids", "bad_words",     "bad_words_ids",      "force_words_ids",
        "logits_processors", "chat_template",     "documents",     "prompt_embeds",      "lora_request",
        "prompt_logprobs",   "reasoning_effort",  "audio",         "web_search_options", "nvext",
        "sequence_bias",     "suppress_tokens"}) {
    if (!is_supported(name)) reject_unless(name, Json());
  }
  for (const std::string_view name : {"typical_p", "num_beams", "length_penalty"}) reject_unless(name, 1);
  for (const std::string_view name : {"no_repeat_ngram_size", "penalty_alpha"}) reject_unless(name, 0);
  for (const std::string_view name : {"watermark", "use_beam_search", "continue_final_message"})
    reject_unless(name, false);
  reject_unless("skip_special_tokens", true);
  if (!is_supported("response_format")) reject_unless("response_format", Json::Object{{"type", "text"}});
  for (const std::string_view name : {"tool_choice", "function_call"}) {
    if (!is_supported(name) && object_[name].dump() != "\"auto\"") reject_unless(name, "none");
  }
}

std::vector<TokenId> token_ids_of(const Json& list, std::string_view name) {
  if (list.is_null()) return {};
  const auto is_id = [](const Json& id) {
    return id.is_integer() && id.integer() >= 0 && id.integer() <= UINT32_MAX;
  };
  if (!list.is_array() || !std::ranges::all_of(list.array(), is_id))
    reject_field(name, "must be a list of token ids");
  std::vector<TokenId> ids;
  ids.reserve(list.array().size());
  for (const Json& id : list.array()) ids.push_back(static_cast<TokenId>(id.integer()));
  return ids;
}

}  // namespace snug::server
