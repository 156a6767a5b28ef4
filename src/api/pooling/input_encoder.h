#pragma once

#include <optional>
#include <string>

#include "api/requests/prompt_encoder.h"
#include "engine/pooling/pooling_job.h"
#include "graph/description.h"
#include "graph/pooling.h"
#include "text/framing.h"

namespace snug {

class Model;

struct InputOptions {
  // Either goes before each text, in place of the model's default prompt.
  std::optional<std::string> prompt;
  std::optional<std::string> prompt_name;
  bool truncates = true;                // Otherwise a text that is too long is refused.
  std::optional<uint32_t> most_tokens;  // If fewer than the model's.
  uint64_t most_bytes = UINT64_MAX;     // That there is memory to tokenize, of each text.
};

// Turns one request's texts into a pooling model's inputs, as sentence-transformers does. A refusal starts
// with the `name` that it is given. Borrows the model, whose tokenizer it loads.
class InputEncoder {
 public:
  // `context_tokens` is what the plan has room for, which may be less than the model would read.
  InputEncoder(Model& model, const InputOptions& options, uint32_t context_tokens = UINT32_MAX);

  PoolingInput encode(std::string_view text, std::string_view name);
  PoolingInput encode_pair(std::string_view first, std::string_view second, std::string_view name);
  // They are used as they are.
  PoolingInput take(std::vector<TokenId> tokens, std::string_view name);
  [[nodiscard]] bool has_cut() const { return has_cut_; }

 private:
  using Turn = std::pair<const char*, std::string_view>;  // A role, and what it says.

  // As much of a text as can be tokenized, which must be well beyond what the model reads.
  [[nodiscard]] std::string_view readable_part(std::string_view text, std::string_view name) const;
  [[nodiscard]] std::vector<TokenId> tokenize(std::string_view text) const;
  [[nodiscard]] std::vector<TokenId> render(std::vector<Turn> turns) const;
  [[nodiscard]] FramedText through_template(std::vector<Turn> turns) const;
  [[nodiscard]] bool uses_template(bool is_pair) const;
  PoolingInput checked(FramedText framed, std::string_view name);

  const ModelDescription& model_;
  const TextRules& rules_;
  PromptEncoder& encoder_;
  std::string prompt_;
  Cut cut_;
  uint64_t most_bytes_;
  bool truncates_;
  bool has_cut_ = false;
  uint32_t context_tokens_;
  uint32_t prompt_tokens_ = 0;  // That are left out of the pooling.
  // A query is tokenized once for all its documents.
  std::string last_first_;
  std::vector<TokenId> last_first_tokens_;
};

}  // namespace snug
