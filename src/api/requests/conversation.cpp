#include "api/requests/conversation.h"

#include <utility>

namespace snug {

Messages Conversation::prompt_with(std::string_view question) const {
  Json::Array list;
  size_t unshown_images = images_.size();
  const auto add = [&](std::string role, std::string_view text) {
    Json::Array parts(role == "user" ? std::exchange(unshown_images, 0) : 0, Json::Object{{"type", "image"}});
    Json content = std::string(text);
    if (needs_parts_ || !parts.empty()) {
      parts.emplace_back(Json::Object{{"type", "text"}, {"text", std::move(content)}});
      content = std::move(parts);
    }
    list.emplace_back(Json::Object{{"role", std::move(role)}, {"content", std::move(content)}});
  };
  if (system_) add("system", *system_);
  for (const Turn& turn : turns_) {
    add("user", turn.question);
    add("assistant", turn.answer);
  }
  add("user", question);
  return {.list = std::move(list), .images = images_};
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
