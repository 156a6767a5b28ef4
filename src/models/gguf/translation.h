#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "checkpoint/checkpoint.h"
#include "checkpoint/config.h"

namespace snug::gguf {

// "blk.7.NAME".
std::string in_block(uint32_t block, std::string_view name);

// What an architecture's GGUF facts are written with. Keys of the file are given without the architecture's
// name.
class Translation {
 public:
  // GGUF's, then ours.
  using Pairs = std::initializer_list<std::pair<std::string_view, std::string_view>>;

  Translation(Checkpoint& checkpoint, std::string architecture, bool on_disk);
  // Renames the tensors, and refuses any that has no name of ours.
  Config finish() &&;

  [[nodiscard]] bool has(std::string_view key) const;
  [[nodiscard]] uint32_t size(std::string_view key, std::optional<uint32_t> fallback = std::nullopt) const;
  [[nodiscard]] double number(std::string_view key, std::optional<double> fallback = std::nullopt) const;
  [[nodiscard]] std::string text(std::string_view key, std::string_view fallback) const;
  [[nodiscard]] const Json& value(std::string_view key) const;
  [[nodiscard]] bool flag(std::string_view key, bool fallback) const;
  // Whether any of the above has asked for the key.
  [[nodiscard]] bool was_read(std::string_view key) const { return read_keys_.contains(key); }
  [[noreturn]] void refuse_value(std::string_view key, std::string_view complaint) const;
  [[noreturn]] void refuse_unsupported(std::string_view key) const;

  [[nodiscard]] bool has_tensor(std::string_view name) const { return checkpoint_.tensors.contains(name); }
  [[nodiscard]] uint64_t rows_of(std::string_view name) const;
  // Reads a short vector that is a setting to us, and takes it out of the checkpoint.
  Json take_numbers(std::string_view name);
  void drop_tensors_under(std::string_view prefix);
  // It may be changed to any other that keeps the length of a row, or for floats the number of elements.
  std::vector<uint64_t>& shape_in_block(uint32_t block, std::string_view name);
  // Makes two matrices of one.
  void split_if_present(const std::string& whole, uint64_t first_rows, const std::string& first,
                        const std::string& second);

  void set(std::string_view key, Json value);
  void set(Json::Object settings);
  // The file must have each.
  void copy_sizes(Pairs keys);
  void copy_if_present(Pairs keys);

  // A name stands for its ".weight" and ".bias" too. A later call overrules an earlier one.
  void name(Pairs names);
  // The same for each block. The prefixes come before the block's number.
  void name_in_blocks(std::string_view their_prefix, std::string_view our_prefix, Pairs names);

 private:
  [[nodiscard]] std::string full(std::string_view key) const;
  [[nodiscard]] StoredTensor& tensor(std::string_view name) const;
  [[nodiscard]] std::optional<std::string> our_name(std::string theirs) const;

  Checkpoint& checkpoint_;
  const Config& values_;
  std::string architecture_;
  bool on_disk_;
  Json::Object config_;
  mutable std::set<std::string, std::less<>> read_keys_;
  std::map<std::string, std::string, std::less<>> names_;  // With '#' for a block's number.
};

}  // namespace snug::gguf
