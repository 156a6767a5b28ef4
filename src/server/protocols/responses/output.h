#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/protocols/chat_work.h"
#include "server/protocols/responses/store.h"

namespace snug::server::responses {

struct Response {
  // By its flat_name(): a function's namespace, and its name there.
  using Namespaces = std::map<std::string, std::pair<std::string, std::string>>;
  // The answer, the start of the open item, and a copy of that.
  static constexpr size_t kStreamParsers = 3;

  ChatWork chat;
  std::string id;
  std::string head;  // The members that are known from the start, left open.
  Namespaces namespaces;
  std::shared_ptr<ResponseStore::Turn> previous;
  std::string input;  // Empty unless the response is to be stored.
};

// Both store it before the client learns that it has ended.
Reply write_whole(Exchange& exchange, Response response);
Reply write_events(Exchange& exchange, Response response);

Reply write_stored(Exchange& exchange, std::shared_ptr<const ResponseStore::Entry> entry);

}  // namespace snug::server::responses
