#include "server/protocols/conversation.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace snug::server {
namespace {

// Unlike a braced list, this does not copy the value, which may be an image.
Json::Object with(Json::Object members, const char* name, Json value) {
  members.emplace_back(name, std::move(value));
  return members;
}

}  // namespace

Json text_part(std::string text) { return with({{"type", "text"}}, "text", std::move(text)); }

Json image_part(std::string url) {
  return with({{"type", "image_url"}}, "image_url", with({}, "url", std::move(url)));
}

bool Conversation::ends_with(std::string_view role) const {
  return !messages_.empty() && messages_.back().role == role;
}

Conversation::Message& Conversation::last_of(const char* role) {
  if (!ends_with(role)) messages_.push_back({role});
  return messages_.back();
}

void Conversation::add(const char* role, Json::Array parts) {
  std::ranges::move(parts, std::back_inserter(last_of(role).parts));
}

void Conversation::add_system(Json::Array parts) {
  if (parts.empty()) return;
  // After a result, a turn of the user's would make a template drop the reasoning that led to the call.
  add(messages_.empty() || ends_with("system") ? "system"
      : ends_with("tool")                      ? "tool"
                                               : "user",
      std::move(parts));
}

void Conversation::add_user(Json::Array parts) { add("user", std::move(parts)); }

void Conversation::add_result(std::string call_id, Json::Array parts) {
  messages_.push_back({.role = "tool", .parts = std::move(parts), .call_id = std::move(call_id)});
}

void Conversation::add_reasoning(const std::string& text) {
  if (text.empty()) return;
  std::string& reasoning = last_of("assistant").reasoning;
  reasoning += reasoning.empty() ? "" : "\n";
  reasoning += text;
}

void Conversation::add_answer(Json::Array parts) { add("assistant", std::move(parts)); }

void Conversation::add_call(std::string id, std::string name, Json arguments) {
  Json function = with({{"name", std::move(name)}}, "arguments", std::move(arguments));
  last_of("assistant")
      .calls.emplace_back(
          with({{"id", std::move(id)}, {"type", "function"}}, "function", std::move(function)));
}

Json::Array Conversation::take() {
  Json::Array list;
  for (Message& message : std::exchange(messages_, {})) {
    const bool is_only_calls = message.parts.empty() && !message.calls.empty();
    Json::Object members =
        with({{"role", message.role}}, "content", is_only_calls ? Json() : Json(std::move(message.parts)));
    if (!message.reasoning.empty()) members.emplace_back("reasoning_content", std::move(message.reasoning));
    if (!message.calls.empty()) members.emplace_back("tool_calls", std::move(message.calls));
    if (!message.call_id.empty()) members.emplace_back("tool_call_id", std::move(message.call_id));
    list.emplace_back(std::move(members));
  }
  return list;
}

}  // namespace snug::server
