#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "text/loading/json_file.h"
#include "text/loading/tokenizer_class.h"
#include "text/pipeline/added_tokens.h"

namespace snug {

// What the files beside the vocabulary say, read as transformers reads them. Any of them may be absent.
class TokenizerConfig {
 public:
  explicit TokenizerConfig(const std::string& folder);

  // tokenizer_config.json, without its lists.
  [[nodiscard]] Settings settings() const;
  // For a folder that leaves the steps to the class. `otherwise` serves if the files name none.
  const TokenizerClass& require_class(std::string_view otherwise, std::string_view vocabulary_path);

  // The text of "eos_token" and its like, from the files or else the class; empty if there is none.
  [[nodiscard]] std::string_view named_token(std::string_view key) const;
  // Tokens with ids.
  void for_each_numbered_token(const AddedTokenVisitor& visit) const;
  // Special tokens that the files name, whether or not they have ids.
  void for_each_named_token(const AddedTokenVisitor& visit) const;

  [[nodiscard]] uint64_t peak_bytes() const;

 private:
  void find_class(const std::string& folder);
  // The file that decides this key, or a null pointer.
  [[nodiscard]] const JsonFile* file_with(std::string_view key) const;

  std::optional<JsonFile> config_;
  std::optional<JsonFile> special_tokens_map_;
  std::optional<JsonFile> added_tokens_;
  std::string stated_class_;               // In words, for a message.
  const TokenizerClass* class_ = nullptr;  // If snug knows it.
  uint64_t model_config_bytes_ = 0;
};

}  // namespace snug
