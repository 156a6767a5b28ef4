#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/json.h"
#include "base/token.h"
#include "graph/graph.h"

namespace snug {

// How texts become a pooling model's tokens.
struct TextRules {
  uint32_t most_tokens = UINT32_MAX;  // Longer ones are cut,
  bool keeps_end = false;             // and lose their start.
  bool lowers_case = false;
  bool has_token_types = false;
  std::map<std::string, std::string, std::less<>> prompts;  // By name. One goes before the text.
  std::string default_prompt;

  // Whether texts go through the chat template. `for_pairs` is only where it knows the role "document".
  enum class Template { never, for_pairs, always };
  Template use_of_template = Template::never;
  bool has_content_parts = false;  // A message's content is then a list, not a string.
  bool adds_generation_prompt = false;
  Json::Object template_variables;
};

// What an embedder or a classifier makes of a text's hidden states: one vector. The processor does this.
struct Pooling {
  enum class Mode { first, max, mean, sum_over_root, weighted_mean, last };
  enum class Squash { none, logistic, softmax };

  struct Tanh {};
  struct Normalize {};  // To length 1.
  // One token's logit, less another's.
  struct TokenScore {
    WeightId table;
    TokenId token;
    std::optional<TokenId> other;
  };
  // A Linear's weight is a table, so that it needs no place in a pass.
  using Step = std::variant<Linear, Norm, Activate, Tanh, Normalize, TokenScore>;

  bool looks_both_ways = false;     // A text is then read in one pass.
  bool keeps_output_layer = false;  // For a TokenScore.
  std::vector<Mode> modes;          // Their results lie side by side.
  bool pools_prompt = true;
  std::optional<TokenId> padding_token;  // `last` passes over it.
  std::vector<Step> steps;
  uint32_t width = 0;   // Of the result.
  uint32_t widest = 0;  // Of anything on the way.

  // Empty for an embedder. Otherwise the result is a logit for each, and these make scores of them.
  std::vector<std::string> labels;
  Squash for_classifying = Squash::none;
  Squash for_ranking = Squash::none;

  TextRules text;

  [[nodiscard]] bool is_classifier() const { return !labels.empty(); }
};

}  // namespace snug
