#include "api/requests/conversation.h"

namespace snug {

Messages Conversation::prompt_with(std::string_view question) const {
  Json::Array list;
  const auto add = [&](const char* role, std::string_view content) {
    list.emplace_back(Json::Object{{"role", role}, {"content", std::string(content)}});
  };
  if (system_) add("system", *system_);
  for (const Turn& turn : turns_) {
    add("user", turn.question);
    add("assistant", turn.answer);
  }
  add("user", question);
  return {std::move(list)};
}

void Conversation::add_turn(std::string question, std::string answer) {
  turns_.push_back({std::move(question), std::move(answer)});
}

bool Conversation::drop_oldest_turn() {
  if (turns_.empty()) return false;
  turns_.erase(turns_.begin());
  return true;
}

}  // namespace snug
