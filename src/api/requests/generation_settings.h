#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/requests/fields.h"
#include "engine/scheduling/job.h"

namespace snug {

inline constexpr uint32_t kMostBeams = 128;

// transformers' settings for generate(), but for those in SamplingOptions and the longest length. A
// checkpoint, a task and a request all state them under the same names.
struct GenerationSettings {
  // The names that take() applies, apart by spaces.
  static std::string names();

  // Replaces the settings that `fields` states. Throws BadField.
  void take(const Fields& fields, uint32_t vocabulary_size);

  // Never null. Requests that change none of these share the checkpoint's.
  std::shared_ptr<const TokenRules> rules = std::make_shared<TokenRules>();
  std::vector<std::string> stop_strings;  // They stay in the text.
  std::optional<uint32_t> min_new_tokens;
  uint32_t min_length = 0;  // With a decoder's prompt. It yields to min_new_tokens.
  Beams beams;
};

// For the settings that would change the answer, and that snug does not apply. Throws BadField.
void reject_unsupported_settings(const Fields& fields, bool samples);

// Throws BadField for a token that the vocabulary lacks.
void check_tokens(std::span<const TokenId> tokens, std::string_view name, uint32_t vocabulary_size);

}  // namespace snug
