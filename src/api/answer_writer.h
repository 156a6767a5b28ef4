#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/requests/request.h"
#include "chat/answer_parser.h"
#include "engine/sampling/sampler.h"
#include "text/stop_filter.h"
#include "text/text_stream.h"

namespace snug {

// Records chosen tokens in an answer, turns them into text, and notices where the answer ends.
class AnswerWriter {
 public:
  // The text goes on from that of `context`. With no tokenizer there is none. Borrows all but the last.
  AnswerWriter(Answer& answer, const Tokenizer* tokenizer, std::span<const TokenId> context,
               const Request& request, const ChatFormat& format, std::vector<TokenId> eos_tokens);
  AnswerWriter(const AnswerWriter&) = delete;
  AnswerWriter& operator=(const AnswerWriter&) = delete;

  // Both return the content that became certain, valid until the next call.
  std::string_view add(Choice choice);
  std::string_view finish();

  [[nodiscard]] bool has_ended() const { return answer_.finish_reason != FinishReason::length; }

 private:
  std::string_view record(const std::string& text, bool is_last);

  Answer& answer_;
  const Request& request_;
  AnswerPlan plan_;
  AnswerParser parser_;
  std::optional<TextStream> stream_;
  StopFilter filter_;
  std::vector<TokenId> eos_tokens_;
};

}  // namespace snug
