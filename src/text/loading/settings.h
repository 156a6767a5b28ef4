#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace snug {

// A part of a tokenizer's JSON, which must outlive it. Reading a value of the wrong type is refused by name.
// Null counts as absent.
class Settings {
 public:
  // `place` begins every message: the file's path, then the keys that lead here.
  Settings(const Json& json, std::string place) : json_(&json), place_(std::move(place)) {}

  [[nodiscard]] const Json& json() const { return *json_; }
  [[nodiscard]] const std::string& place() const { return place_; }
  [[nodiscard]] bool has(std::string_view key) const { return !(*json_)[key].is_null(); }
  [[nodiscard]] Settings child(std::string_view key) const;

  [[nodiscard]] bool flag(std::string_view key, bool otherwise) const;
  [[nodiscard]] uint32_t count(std::string_view key) const;
  [[nodiscard]] const std::string& text(std::string_view key) const;
  // A string of at most 256 bytes, which may so be copied freely.
  [[nodiscard]] const std::string& word(std::string_view key) const;
  [[nodiscard]] const std::string& character(std::string_view key) const;
  [[nodiscard]] const Json::Array& list(std::string_view key) const;
  [[nodiscard]] const std::string& type() const { return word("type"); }

  // Refuses any key but these and "type".
  void allow_only(std::initializer_list<std::string_view> keys) const;
  // This component as a flat list: none for null, and the members, under `list_key`, of a Sequence.
  [[nodiscard]] std::vector<Settings> steps(std::string_view list_key) const;

  [[noreturn]] void refuse_type() const;
  [[noreturn]] void refuse_unsupported(std::string_view what) const;
  [[noreturn]] void refuse_damaged(std::string_view problem) const;

 private:
  [[nodiscard]] const Json& require(std::string_view key, bool (Json::*is_right)() const,
                                    std::string_view expected) const;

  const Json* json_;
  std::string place_;
};

// For a valid file that asks for something snug cannot do, and for a broken file.
[[noreturn]] void refuse_unsupported(std::string_view place, std::string_view what);
[[noreturn]] void refuse_damaged(std::string_view place, std::string_view problem);

}  // namespace snug
