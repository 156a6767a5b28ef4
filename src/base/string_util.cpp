#include "base/string_util.h"

#include <fmt/core.h>

#include <charconv>
#include <cstdlib>

#include "base/utf8.h"

namespace snug {
namespace {

std::string replace_controls(std::string_view text, std::string_view kept, bool escapes) {
  std::string shown;
  while (!text.empty()) {
    const Utf8Character character = decode_utf8(text);
    const std::string_view bytes = text.substr(0, character.bytes);
    if (character.status == Utf8Status::valid &&
        (!is_control(character.code_point) || kept.find(bytes) != std::string_view::npos)) {
      shown += bytes;
    } else if (escapes) {
      for (const char byte : bytes) shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    }
    text.remove_prefix(character.bytes);
  }
  return shown;
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n\f\v";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return text.substr(0, 0);
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> fields;
  for (size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    fields.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  fields.push_back(text);
  return fields;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string joined;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) joined += separator;
    joined += parts[i];
  }
  return joined;
}

std::optional<uint64_t> parse_unsigned(std::string_view text) {
  uint64_t number = 0;
  const auto [rest, status] = std::from_chars(text.begin(), text.end(), number);
  if (status != std::errc() || rest != text.end()) return std::nullopt;
  return number;
}

bool is_control(char32_t code_point) {
  return code_point < 0x20 || (code_point >= 0x7f && code_point < 0xa0) ||
         (code_point >= 0x2028 && code_point <= 0x202e) || (code_point >= 0x2066 && code_point <= 0x2069);
}

std::string escape_controls(std::string_view text, std::string_view kept) {
  return replace_controls(text, kept, true);
}

std::string drop_controls(std::string_view text, std::string_view kept) {
  return replace_controls(text, kept, false);
}

std::string printable(std::string_view text) {
  constexpr size_t kMostBytes = 200;
  std::string shown;
  while (!text.empty() && shown.size() < kMostBytes) {
    const size_t bytes = decode_utf8(text).bytes;
    shown += escape_controls(text.substr(0, bytes));
    text.remove_prefix(bytes);
  }
  return text.empty() ? shown : shown + "...";
}

std::optional<std::string> environment_variable(const char* name) {
  const char* const value = std::getenv(name);
  if (value == nullptr || trim(value).empty()) return std::nullopt;
  return value;
}

}  // namespace snug
