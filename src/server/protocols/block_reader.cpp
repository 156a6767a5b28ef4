#include "server/protocols/block_reader.h"

#include <utility>

#include "server/protocols/json_pieces.h"

namespace snug::server {

using Part = AnswerParser::Part;

BlockReader::Event BlockReader::next() {
  while (taken_parts_ == parts_.size()) {
    const std::optional<AnswerReader::Piece> piece = reader_.next();
    if (!piece) return reader_.is_done() ? finish() : Event::none;
    take(*piece);
  }
  const Part& part = parts_[taken_parts_];
  const bool is_name = part.kind == Part::Kind::call_name;
  const Kind kind = part.kind == Part::Kind::reasoning ? Kind::reasoning
                    : part.kind == Part::Kind::content ? Kind::text
                                                       : Kind::call;
  if (!is_open_) {
    begin(kind);
    if (is_name) block_.name = parts_[taken_parts_++].text;
    return Event::begin;
  }
  if (is_name || kind != block_.kind) {
    is_open_ = false;
    return Event::end;
  }
  ++taken_parts_;
  return Event::text;
}

void BlockReader::take(const AnswerReader::Piece& piece) {
  parts_ = parser_.push(piece.text, piece.ending != Ending::none);
  taken_parts_ = 0;
  ++unclear_tokens_;
  if (parts_.empty()) return;
  const auto is_reasoning = [](const Part& part) { return part.kind == Part::Kind::reasoning; };
  const uint32_t tokens = std::exchange(unclear_tokens_, 0);
  if (is_reasoning(parts_[0])) reasoning_tokens_ += tokens;
  if (!source_.shows_reasoning) std::erase_if(parts_, is_reasoning);
}

BlockReader::Event BlockReader::begin(Kind kind) {
  block_ = {.kind = kind, .index = blocks_++};
  if (kind == Kind::call) block_.call_id = source_.call_id(calls_++);
  is_open_ = true;
  has_answer_ = has_answer_ || kind != Kind::reasoning;
  return Event::begin;
}

BlockReader::Event BlockReader::finish() {
  const Ending ending = source_.work.job(source_.index).progress().ending;
  const bool is_whole = ending == Ending::eos || ending == Ending::stop;
  if (std::exchange(is_open_, false)) {
    block_.is_cut_short = !is_whole;
    return Event::end;
  }
  // Clients look for the text of an answer that has no calls, even if it is empty.
  if (!has_answer_ && (is_whole || blocks_ == 0)) return begin(Kind::text);
  is_done_ = true;
  return Event::none;
}

Reply write_block_text(std::string& out, BlockReader& reader) {
  while (reader.next() == BlockReader::Event::text) {
    append_escaped(out, reader.text());
    co_yield Reply::Pause::for_client;
  }
}

}  // namespace snug::server
