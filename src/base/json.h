#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace snug {

// A JSON value whose objects keep their order. RapidJSON parses it, and is kept out of our headers.
class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;

  static constexpr size_t kMostDepth = 64;

  // Sees each finished value with the keys that lead to it ("" for an array's item), and returns true to
  // leave it out of the result. A large file can so be read without ever holding its tree.
  using Consumer = std::function<bool(const std::vector<std::string>& path, Json& value)>;

  Json();
  Json(bool value);
  template <std::integral Integer>
  Json(Integer value) : value_(static_cast<int64_t>(value)) {}
  Json(double value);
  Json(std::string value);
  Json(const char* value);
  Json(Array value);
  Json(Object value);
  Json(const Json& other);
  Json(Json&& other) noexcept;
  Json& operator=(const Json& other);
  Json& operator=(Json&& other) noexcept;
  ~Json();

  // Accepts Python's NaN and Infinity too. Errors name `source` and the line.
  static Json parse(std::string_view text, std::string_view source, const Consumer& consumer = {});
  static Json read_file(const std::string& path, uint64_t most_bytes);
  [[nodiscard]] std::string dump() const;

  [[nodiscard]] bool is_null() const { return value_.index() == 0; }
  [[nodiscard]] bool is_bool() const { return std::holds_alternative<bool>(value_); }
  [[nodiscard]] bool is_integer() const { return std::holds_alternative<int64_t>(value_); }
  [[nodiscard]] bool is_number() const { return is_integer() || std::holds_alternative<double>(value_); }
  [[nodiscard]] bool is_string() const { return std::holds_alternative<std::string>(value_); }
  [[nodiscard]] bool is_array() const { return std::holds_alternative<Array>(value_); }
  [[nodiscard]] bool is_object() const { return std::holds_alternative<Object>(value_); }

  // Check the type first.
  [[nodiscard]] bool boolean() const;
  [[nodiscard]] int64_t integer() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] const std::string& string() const;
  [[nodiscard]] const Array& array() const;
  [[nodiscard]] const Object& object() const;

  // Null pointer if this is no object or lacks the key. Of repeated keys the last counts, as in Python.
  [[nodiscard]] const Json* find(std::string_view key) const;
  // The same, with a null value in place of the null pointer.
  const Json& operator[](std::string_view key) const;

 private:
  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> value_;
};

}  // namespace snug
