#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "api/requests/generation_settings.h"
#include "backend/query.h"
#include "base/byte_size.h"
#include "base/json.h"
#include "base/token.h"
#include "graph/weight.h"

namespace snug {

namespace grammar {
class Grammar;
}

inline constexpr uint64_t kMostPromptBytes = 4 * kMiB;

class InputImage;
// In the order in which a prompt shows them. See prompt_images.h.
using InputImages = std::vector<std::shared_ptr<InputImage>>;

// Tokenized as it is, with the tokenizer's own start token.
struct RawText {
  std::string text;
  bool adds_special_tokens = true;
  InputImages images;  // They go where the text has the model's placeholders, or else before it.
};

// A list in OpenAI's form, for the model's chat template.
struct Messages {
  Json list;
  Json variables;  // An object of further ones for the template, or null.
  bool adds_generation_prompt = true;
  Json tools;                            // A list, or null.
  bool continues_final_message = false;  // The prompt ends with its text, and the answer goes on from there.
  InputImages images;                    // One for each part of the type "image".
};

using Prompt = std::variant<RawText, Messages, std::vector<TokenId>>;

// What is left unset comes from the model's generation_config.json.
struct SamplingOptions {
  std::optional<double> temperature;
  std::optional<uint32_t> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<uint64_t> seed;
  bool samples = false;  // Even if that file does not say to.
};

struct Request {
  Prompt prompt;
  // If set, it is given or refused. Otherwise 512, or in a chat or a server all that the context has left.
  std::optional<uint32_t> max_new_tokens;
  SamplingOptions sampling;
  std::vector<std::string> stops;
  bool ignore_eos = false;
  // For a Generator, whose own callback gets only what follows the reasoning. May be empty.
  std::function<void(std::string_view)> on_reasoning;

  std::optional<GenerationSettings> generation;  // By default, the checkpoint's.
  uint32_t stopless_tokens = 0;                  // `stops` are looked for only after so many.
  bool ends_at_tokenizers_eos = false;           // As well as at the config's. A chat's answer always does.
  std::vector<TokenId> stop_tokens;
  Penalties penalties;
  std::vector<TokenBias> biases;
  uint32_t top_logprobs = 0;
  bool scores_prompt = false;
  std::vector<TokenId> shown_tokens;  // In place of the top ones.
  uint64_t cache_salt = 0;

  // For a Service.
  std::shared_ptr<const grammar::Grammar> grammar;  // Of the answer. May be null.
  std::optional<uint32_t> most_thought_tokens;
  AdapterId adapter = 0;
};

enum class FinishReason { length, eos, stop };

struct Answer {
  std::string text;  // All of it. With messages, it is then taken apart into these two.
  std::string reasoning;
  std::string content;
  std::vector<TokenId> prompt_tokens;
  std::vector<TokenId> tokens;  // With the end-of-sequence token, if there was one.
  std::vector<float> logprobs;
  FinishReason finish_reason = FinishReason::length;
  double prefill_seconds = 0;  // Until the first new token.
  double decode_seconds = 0;
};

}  // namespace snug
