#pragma once

#include <string>
#include <vector>

#include "server/protocols/chat_work.h"

namespace snug::server::messages {

struct Message {
  // The answer, the start of the open block, and a copy of that.
  static constexpr size_t kParsers = 3;

  ChatWork chat;
  std::string head;  // The members that are known from the start, left open.
  std::vector<std::string> stops;
  uint32_t max_tokens = 0;
  bool omits_thinking = false;
};

Reply write_whole(Exchange& exchange, Message message);
Reply write_events(Exchange& exchange, Message message);

}  // namespace snug::server::messages
