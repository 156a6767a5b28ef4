#include "api/requests/fields.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/string_util.h"

namespace snug {
namespace {

bool is_empty(const Json& value) {
  return value.is_null() || (value.is_array() && value.array().empty()) ||
         (value.is_object() && value.object().empty()) || (value.is_string() && value.string().empty());
}

bool is_whole(const Json& value) { return value.is_number() && value.number() == std::floor(value.number()); }

bool is_minus_one(const Json& value) { return value.is_number() && value.number() == -1; }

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
  throw BadField{printable(name), std::string(complaint)};
}

Fields::Fields(const Json& object, std::string_view name) : object_(object) {
  if (!object.is_object() && !object.is_null()) reject_field(name, "must be an object");
}

size_t Fields::values_left_of(size_t most) const { return most - std::min(most, count_values(object_)); }

std::string_view Fields::spelling(std::initializer_list<std::string_view> names) const {
  const auto* const found = std::ranges::find_if(names, [&](std::string_view name) { return has(name); });
  return found == names.end() ? *names.begin() : *found;
}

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

std::optional<uint32_t> Fields::count_or(std::string_view name, uint32_t least, uint32_t unlimited) const {
  return is_minus_one(object_[name]) ? unlimited : count(name, least);
}

std::optional<uint64_t> Fields::seed() const {
  const Json& value = object_["seed"];
  if (value.is_null() || is_minus_one(value))
    return std::nullopt;  // So vLLM and llama.cpp ask for a random one.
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

void Fields::reject_unless(std::string_view name, const Json::Array& neutral) const {
  const Json& value = object_[name];
  const auto is_same = [&](const Json& other) {
    return value.is_number() && other.is_number() ? value.number() == other.number()
                                                  : value.dump() == other.dump();
  };
  if (is_empty(value) || std::ranges::any_of(neutral, is_same)) return;
  reject_field(name, neutral.empty()
                         ? "is not supported here. Leave it out"
                         : fmt::format("is supported here only as {}. Leave it out", neutral[0].dump()));
}

std::vector<TokenId> Fields::token_ids(std::string_view name, size_t most) const {
  const Json& value = object_[name];
  if (value.is_array() && value.array().size() > most)
    reject_field(name, fmt::format("may have at most {} entries", most));
  return value.is_number() ? token_ids_of(Json::Array(1, value), name) : token_ids_of(value, name);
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

}  // namespace snug
