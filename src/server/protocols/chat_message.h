#pragma once

#include <string>

#include "chat/answer_parser.h"
#include "server/protocols/work.h"

// A chat's answer as OpenAI's message, whole or in deltas.
namespace snug::server {

// Borrows the work and the plan.
struct MessageSource {
  [[nodiscard]] AnswerReader reader() const { return work.reader(index, keeps_stop, &plan.format->markers); }
  [[nodiscard]] std::string call_id(size_t call) const;

  const Work& work;
  size_t index;
  const AnswerPlan& plan;
  bool keeps_stop;
  bool shows_reasoning;
  uint64_t id_seed;
};

// What the plan holds, and so many answers that are taken apart at once.
uint64_t parsing_bytes(const AnswerPlan& plan, size_t answers);

// Of a job that has ended.
Reply write_message(std::string& out, MessageSource source, bool& has_calls);

class MessageDeltas {
 public:
  explicit MessageDeltas(const MessageSource& source) : source_(source), parser_(source.plan) {}

  // A JSON object, for each piece from the source's reader in turn.
  std::string next(const AnswerReader::Piece& piece);
  [[nodiscard]] bool has_calls() const { return calls_ > 0; }

 private:
  MessageSource source_;
  AnswerParser parser_;
  bool has_begun_ = false;
  size_t calls_ = 0;
};

}  // namespace snug::server
