#include "base/json.h"

#include "base/error.h"
#include "base/file.h"

namespace snug {
namespace {

template <typename Type, typename Variant>
const Type& held(const Variant& value) {
  SNUG_CHECK(std::holds_alternative<Type>(value));
  return std::get<Type>(value);
}

}  // namespace

Json::Json() = default;
Json::Json(bool value) : value_(value) {}
Json::Json(double value) : value_(value) {}
Json::Json(std::string value) : value_(std::move(value)) {}
Json::Json(const char* value) : value_(std::string(value)) {}
Json::Json(Array value) : value_(std::move(value)) {}
Json::Json(Object value) : value_(std::move(value)) {}
Json::Json(const Json& other) = default;
Json::Json(Json&& other) noexcept = default;
Json& Json::operator=(const Json& other) = default;
Json& Json::operator=(Json&& other) noexcept = default;
Json::~Json() = default;

Json Json::read_file(const std::string& path, uint64_t most_bytes) {
  return parse(read_text_file(path, most_bytes), path);
}

bool Json::boolean() const { return held<bool>(value_); }
int64_t Json::integer() const { return held<int64_t>(value_); }
double Json::number() const { return is_integer() ? static_cast<double>(integer()) : held<double>(value_); }
const std::string& Json::string() const { return held<std::string>(value_); }
const Json::Array& Json::array() const { return held<Array>(value_); }
const Json::Object& Json::object() const { return held<Object>(value_); }

const Json* Json::find(std::string_view key) const {
  if (!is_object()) return nullptr;
  for (auto member = object().rbegin(); member != object().rend(); ++member) {
    if (member->first == key) return &member->second;
  }
  return nullptr;
}

const Json& Json::operator[](std::string_view key) const {
  static const Json null;
  const Json* const value = find(key);
  return value != nullptr ? *value : null;
}

}  // namespace snug
