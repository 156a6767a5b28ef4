#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/protocols/chat_message.h"

namespace snug::server {

// A chat's answer as a series of blocks: Anthropic's content blocks, and the output items of OpenAI's
// Responses. No text is stored. To read a block again, keep a copy from when it began.
class BlockReader {
 public:
  enum class Kind { reasoning, text, call };
  struct Block {
    Kind kind = Kind::text;
    size_t index = 0;
    std::string name;  // These two are a call's.
    std::string call_id;
    bool is_cut_short = false;  // Known at its end.
  };
  enum class Event { none, begin, text, end };

  explicit BlockReader(const MessageSource& source)
      : source_(source), reader_(source.reader()), parser_(source.plan) {}

  // Event::none if the engine has made no more.
  Event next();
  [[nodiscard]] bool is_done() const { return is_done_; }
  // For a coroutine that has written this event.
  [[nodiscard]] Reply::Pause pause_after(Event event) const {
    return event == Event::none && !is_done_ ? Reply::Pause::for_engine : Reply::Pause::for_client;
  }
  // The last one to begin.
  [[nodiscard]] const Block& block() const { return block_; }
  // After Event::text. A call's text is its arguments.
  [[nodiscard]] const std::string& text() const { return parts_[taken_parts_ - 1].text; }

  // Both count only what has been read.
  [[nodiscard]] bool has_calls() const { return calls_ > 0; }
  [[nodiscard]] uint32_t reasoning_tokens() const { return reasoning_tokens_; }

 private:
  void take(const AnswerReader::Piece& piece);
  Event begin(Kind kind);
  Event finish();

  MessageSource source_;
  AnswerReader reader_;
  AnswerParser parser_;
  std::vector<AnswerParser::Part> parts_;  // Of the last token.
  size_t taken_parts_ = 0;
  Block block_;
  size_t blocks_ = 0;
  size_t calls_ = 0;
  uint32_t unclear_tokens_ = 0;  // That have given no part yet.
  uint32_t reasoning_tokens_ = 0;
  bool is_open_ = false;
  bool has_answer_ = false;  // Any block but reasoning.
  bool is_done_ = false;
};

// The rest of a block that the engine has finished, as a JSON string's inside.
Reply write_block_text(std::string& out, BlockReader& reader);

}  // namespace snug::server
