#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace snug {

// These two know only ASCII.
std::string_view trim(std::string_view text);
std::string to_lower(std::string_view text);

// Keeps empty fields.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator);

// Empty unless all of `text` is a decimal number.
std::optional<uint64_t> parse_unsigned(std::string_view text);

// With those that break a line or reorder the text around them.
bool is_control(char32_t code_point);
// Writes control characters, but for those in `kept`, and bytes that are not UTF-8 as \xNN.
std::string escape_controls(std::string_view text, std::string_view kept = {});
// Leaves them out instead.
std::string drop_controls(std::string_view text, std::string_view kept = {});

// A stranger's text, made fit for a message: shortened, with control characters escaped.
std::string printable(std::string_view text);

// Empty when the variable is unset or blank.
std::optional<std::string> environment_variable(const char* name);

}  // namespace snug
