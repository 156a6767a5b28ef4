#include "text/loading/settings.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/string_util.h"
#include "base/utf8.h"

namespace snug {
namespace {

constexpr size_t kMostWordBytes = 256;
constexpr size_t kMostSteps = 16;

}  // namespace

Settings Settings::child(std::string_view key) const {
  return {(*json_)[key], fmt::format("{}: {}", place_, printable(key))};
}

const Json& Settings::require(std::string_view key, bool (Json::*is_right)() const,
                              std::string_view expected) const {
  const Json& value = (*json_)[key];
  if (!(value.*is_right)()) refuse_damaged(fmt::format("'{}' must be {}", key, expected));
  return value;
}

bool Settings::flag(std::string_view key, bool otherwise) const {
  return has(key) ? require(key, &Json::is_bool, "true or false").boolean() : otherwise;
}

uint32_t Settings::count(std::string_view key) const {
  const int64_t value = require(key, &Json::is_integer, "a whole number, 0 or more").integer();
  if (value < 0 || value > std::numeric_limits<int32_t>::max()) {
    refuse_damaged(fmt::format("'{}' is out of range", key));
  }
  return static_cast<uint32_t>(value);
}

const std::string& Settings::text(std::string_view key) const {
  const std::string& value = require(key, &Json::is_string, "a string").string();
  // An escape can spell half a surrogate pair.
  if (find_invalid_utf8(value) != std::string::npos) refuse_damaged(fmt::format("'{}' is not UTF-8", key));
  return value;
}

const std::string& Settings::word(std::string_view key) const {
  const std::string& value = text(key);
  if (value.size() > kMostWordBytes) {
    refuse_unsupported(fmt::format("a '{}' of more than {} bytes", key, kMostWordBytes));
  }
  return value;
}

const std::string& Settings::character(std::string_view key) const {
  const std::string& value = text(key);
  if (value.empty() || decode_utf8(value).bytes != value.size()) {
    refuse_damaged(fmt::format("'{}' must be one character", key));
  }
  return value;
}

const Json::Array& Settings::list(std::string_view key) const {
  return require(key, &Json::is_array, "a list").array();
}

void Settings::allow_only(std::initializer_list<std::string_view> keys) const {
  if (!json_->is_object()) refuse_damaged("expected an object");
  for (const auto& [key, value] : json_->object()) {
    if (key != "type" && !value.is_null() && std::find(keys.begin(), keys.end(), key) == keys.end()) {
      refuse_unsupported(fmt::format("the setting '{}'", printable(key)));
    }
  }
}

std::vector<Settings> Settings::steps(std::string_view list_key) const {
  if (json_->is_null()) return {};
  if (type() != "Sequence") return {*this};
  allow_only({list_key});
  std::vector<Settings> all;
  for (const Json& member : list(list_key)) {
    for (Settings& step : Settings(member, place_).steps(list_key)) all.push_back(std::move(step));
    if (all.size() > kMostSteps) refuse_unsupported(fmt::format("a Sequence of over {} steps", kMostSteps));
  }
  return all;
}

void Settings::refuse_type() const { refuse_unsupported(fmt::format("the type '{}'", printable(type()))); }
void Settings::refuse_unsupported(std::string_view what) const { snug::refuse_unsupported(place_, what); }
void Settings::refuse_damaged(std::string_view problem) const { snug::refuse_damaged(place_, problem); }

void refuse_unsupported(std::string_view place, std::string_view what) {
  refuse("{}: snug does not support {}. Tokenize elsewhere, and pass the result with --token-ids.", place,
         what);
}

void refuse_damaged(std::string_view place, std::string_view problem) {
  refuse("{}: {}. Correct it, or get the file again.", place, problem);
}

}  // namespace snug
