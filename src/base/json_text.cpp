// Json to and from text.

#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "base/error.h"
#include "base/json.h"
#include "base/saved_text.h"
#include "base/utf8.h"

namespace snug {
namespace {

// RapidJSON names this class's methods.
// NOLINTBEGIN(readability-identifier-naming)
class TreeBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, TreeBuilder> {
 public:
  TreeBuilder(std::string_view text, std::string_view source, const Json::Consumer& consumer)
      : text_(text), input_(text.data(), text.size()), source_(source), consumer_(consumer) {}

  Json run() {
    constexpr unsigned kFlags = rapidjson::kParseNanAndInfFlag | rapidjson::kParseNumbersAsStringsFlag;
    const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(input_, *this);
    if (result.IsError()) refuse_syntax(result.Offset(), rapidjson::GetParseError_En(result.Code()));
    if (input_.Tell() < text_.size()) refuse_syntax(input_.Tell(), "It holds a zero byte.");
    return std::move(root_);
  }

  bool Null() { return add(Json()); }
  bool Bool(bool value) { return add(value); }
  bool RawNumber(const char* text, size_t bytes, bool /*copy*/) {
    int64_t integer = 0;
    const auto [end, error] = std::from_chars(text, text + bytes, integer);
    if (error == std::errc() && end == text + bytes) return add(integer);
    const std::string spelling(text, bytes);
    const double number = std::strtod(spelling.c_str(), nullptr);
    const bool is_pythons = spelling == "NaN" || spelling == "Infinity" || spelling == "-Infinity";
    if (!is_pythons && (!std::isfinite(number) || spelling.find_first_of("NI") != std::string::npos))
      refuse_syntax(input_.Tell(), "A number is malformed or too large.");
    return add(number);
  }
  bool String(const char* text, size_t bytes, bool /*copy*/) { return add(checked({text, bytes})); }
  bool Key(const char* text, size_t bytes, bool /*copy*/) {
    path_.back() = checked({text, bytes});
    return true;
  }
  bool StartObject() { return open(true); }
  bool StartArray() { return open(false); }
  bool EndObject(size_t /*members*/) { return close(); }
  bool EndArray(size_t /*items*/) { return close(); }

 private:
  struct Container {
    bool is_object;
    Json::Array items;
    Json::Object members;
  };

  [[noreturn]] void refuse_syntax(size_t offset_bytes, std::string_view reason) const {
    refuse("{}: line {} is not valid JSON. {} Correct it, or get the file again.", source_,
           std::ranges::count(text_.substr(0, offset_bytes), '\n') + 1, reason);
  }

  // The parser's own check lets an escaped half of a surrogate pair through.
  [[nodiscard]] std::string checked(std::string_view text) const {
    if (find_invalid_utf8(text) != std::string_view::npos)
      refuse_syntax(input_.Tell(), "A string is not valid Unicode.");
    return std::string(text);
  }

  bool open(bool is_object) {
    if (open_.size() == Json::kMostDepth) {
      refuse("{}: the JSON is nested more than {} deep. Check that it is the right file.", source_,
             Json::kMostDepth);
    }
    open_.push_back({is_object, {}, {}});
    path_.emplace_back();
    return true;
  }

  bool close() {
    Container& last = open_.back();
    Json value = last.is_object ? Json(std::move(last.members)) : Json(std::move(last.items));
    open_.pop_back();
    path_.pop_back();
    return add(std::move(value));
  }

  bool add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (consumer_ && consumer_(path_, value)) {
      return true;
    } else if (open_.back().is_object) {
      open_.back().members.emplace_back(std::move(path_.back()), std::move(value));
    } else {
      open_.back().items.push_back(std::move(value));
    }
    return true;
  }

  std::string_view text_;
  rapidjson::MemoryStream input_;
  std::string_view source_;
  const Json::Consumer& consumer_;
  std::vector<Container> open_;
  std::vector<std::string> path_;
  Json root_;
};
// NOLINTEND(readability-identifier-naming)

// A token's bytes may be part of a character, which RapidJSON's writer would pass on as they are.
void append_string(std::string_view value, std::string& text) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kEscapes = "\"\\bfnrt";
  text += '"';
  while (!value.empty()) {
    const Utf8Character character = decode_utf8(value);
    if (const size_t index = kEscaped.find(value.front()); index != std::string_view::npos) {
      text += {'\\', kEscapes[index]};
    } else if (character.code_point < ' ') {
      text += fmt::format("\\u{:04x}", static_cast<int>(character.code_point));
    } else {
      append_utf8(text, character.code_point);
    }
    value.remove_prefix(character.bytes);
  }
  text += '"';
}

void append(const Json& value, std::string& text) {
  const char* separator = "";
  if (value.is_array()) {
    text += '[';
    for (const Json& item : value.array()) {
      text += std::exchange(separator, ", ");
      append(item, text);
    }
    text += ']';
  } else if (value.is_object()) {
    text += '{';
    for (const auto& [key, member] : value.object()) {
      text += std::exchange(separator, ", ");
      append_string(key, text);
      text += ": ";
      append(member, text);
    }
    text += '}';
  } else if (value.is_string()) {
    append_string(value.string(), text);
  } else if (value.is_integer()) {
    text += std::to_string(value.integer());
  } else if (value.is_number() && std::isfinite(value.number())) {
    const std::string digits = fmt::format("{}", value.number());
    text.append(digits).append(digits.find_first_of(".e") == std::string::npos ? ".0" : "");
  } else {
    text += !value.is_bool() ? "null" : value.boolean() ? "true" : "false";
  }
}

}  // namespace

Json Json::parse(std::string_view text, std::string_view source, const Consumer& consumer) {
  return TreeBuilder(without_utf8_mark(text), source, consumer).run();
}

std::string Json::dump() const {
  std::string text;
  append(*this, text);
  return text;
}

}  // namespace snug
