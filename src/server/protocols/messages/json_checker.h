#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace snug::server {

// Says whether text that comes in pieces is one JSON object. Unlike a parser, it holds none of the strings.
class JsonChecker {
 public:
  void take(std::string_view text);
  [[nodiscard]] bool is_object() const { return next_ == Next::nothing; }

 private:
  enum class Next { object, value, first_item, key, first_key, colon, comma, nothing, fault };

  // Each is false at a fault.
  bool take(char byte);
  bool take_in_string(char byte);
  bool take_code_unit();
  bool take_value(char byte);

  Next next_ = Next::object;
  std::string closers_;  // For each bracket that is open.
  std::string word_;     // A number or a literal; in a string, an escape.
  bool is_in_string_ = false;
  bool needs_low_surrogate_ = false;
};

}  // namespace snug::server
