#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/file.h"
#include "base/json.h"

namespace snug {

// An array or object that was counted, but left in its file.
struct JsonTable {
  uint64_t offset_bytes = 0;
  bool is_object = false;
  uint64_t items = 0;
  uint64_t string_bytes = 0;  // Of all keys and strings, at any depth.
  uint64_t highest_integer = 0;
};

// A JSON file of which only the small parts are ever held. Json::parse needs the whole text in memory,
// which for a tokenizer is several times the size of the finished tables.
class JsonFile {
 public:
  // Paths are keys joined by '/'; the root's is empty.
  using IsTable = std::function<bool(std::string_view path)>;
  using ItemVisitor = std::function<void(std::string_view key, const Json& value)>;

  // Reads and checks the whole file, which must hold an object.
  JsonFile(const std::string& path, const IsTable& is_table);

  [[nodiscard]] const std::string& path() const { return file_.path(); }
  // All but the tables.
  [[nodiscard]] const Json& outline() const { return outline_; }
  // Null pointer if there is none.
  [[nodiscard]] const JsonTable* table(std::string_view path) const;
  // Reads a table again, an item at a time. Does nothing if there is none.
  void for_each_item(std::string_view path, const ItemVisitor& visit) const;
  // An upper bound on the memory that this object takes, beyond fixed buffers, also while it reads.
  [[nodiscard]] uint64_t peak_bytes() const { return peak_bytes_; }

 private:
  InputFile file_;
  Json outline_;
  std::vector<std::pair<std::string, JsonTable>> tables_;
  uint64_t peak_bytes_ = 0;
};

}  // namespace snug
