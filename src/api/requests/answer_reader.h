#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/markers.h"
#include "engine/scheduling/job.h"
#include "text/stop_filter.h"
#include "text/text_stream.h"

namespace snug {

// The end of a job's prompt, which is enough to say how its answer's text begins.
std::span<const TokenId> text_context(const JobOrder& order);

// Makes a job's text from its tokens as fast as a client takes it, so that none is stored. Borrows the job
// and the tokenizer.
class AnswerReader {
 public:
  struct Piece {
    size_t position;  // In the job.
    Choice choice;
    std::string_view text;  // What became certain. Valid until the next call.
    Ending ending;
  };

  // The text stops short of any of `stops`. With `markers`, which it also borrows, the text is marked.
  // With no tokenizer there is none.
  AnswerReader(const Job& job, const Tokenizer* tokenizer, std::vector<std::string> stops,
               const Markers* markers = nullptr);

  // Empty if the engine has made no more.
  std::optional<Piece> next();
  // Whether it has given all that there will ever be.
  [[nodiscard]] bool is_done() const;

 private:
  const Job& job_;
  const Markers* markers_;
  std::optional<TextStream> stream_;
  StopFilter filter_;
  uint32_t count_ = 0;
  std::string text_;
};

}  // namespace snug
