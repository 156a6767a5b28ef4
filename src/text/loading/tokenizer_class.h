#pragma once

#include <string_view>

#include "text/loading/settings.h"

namespace snug {

// What one of transformers' tokenizer classes supplies where the files are silent.
struct TokenizerClass {
  enum class Family { gpt2, neox, qwen2, llama, gemma, t5, bert };

  // Null pointer for those that snug does not know. A name may end in "Fast".
  static const TokenizerClass* named(std::string_view name);
  static const TokenizerClass* of_model_type(std::string_view model_type);

  [[nodiscard]] bool is_byte_level() const { return family <= Family::qwen2; }
  [[nodiscard]] bool reads_files_like(const TokenizerClass& other) const {
    return is_byte_level() == other.is_byte_level() &&
           (family == Family::bert) == (other.family == Family::bert);
  }
  // The normalizer, pre_tokenizer and decoder, as tokenizer.json would have them, given
  // tokenizer_config.json.
  [[nodiscard]] Json steps(const Settings& config) const;

  Family family;
  std::string_view name;
  std::string_view model_types;  // With spaces between.
  std::string_view bos_token;
  std::string_view eos_token;
  std::string_view unk_token;
  std::string_view pad_token;
};

}  // namespace snug
