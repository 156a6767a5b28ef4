#pragma once

#include <string>
#include <vector>

#include "base/json.h"

namespace snug::server {

// The parts of a message's content, in OpenAI's chat.
Json text_part(std::string text);
Json image_part(std::string url);

// Builds the messages of OpenAI's chat from another protocol's turns. Many templates demand that roles
// alternate, so neighbours with the same role are joined.
class Conversation {
 public:
  // Many templates also take a system message only at the start. A later one joins the user's turn.
  void add_system(Json::Array parts);
  void add_user(Json::Array parts);
  void add_result(std::string call_id, Json::Array parts);
  // These three are the assistant's.
  void add_reasoning(const std::string& text);
  void add_answer(Json::Array parts);
  void add_call(std::string id, std::string name, Json arguments);

  [[nodiscard]] bool ends_with_answer() const { return ends_with("assistant"); }
  [[nodiscard]] Json::Array take();

 private:
  struct Message {
    const char* role;
    Json::Array parts;
    std::string reasoning;
    Json::Array calls;
    std::string call_id;
  };

  [[nodiscard]] bool ends_with(std::string_view role) const;
  Message& last_of(const char* role);
  void add(const char* role, Json::Array parts);

  std::vector<Message> messages_;
};

}  // namespace snug::server
