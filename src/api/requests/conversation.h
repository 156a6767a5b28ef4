#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/requests/request.h"

namespace snug {

// The turns of a chat so far.
class Conversation {
 public:
  explicit Conversation(std::optional<std::string> system) : system_(std::move(system)) {}

  [[nodiscard]] Messages prompt_with(std::string_view question) const;
  void add_turn(std::string question, std::string answer);
  // False if there is none. The system prompt always stays.
  bool drop_oldest_turn();
  void clear() { turns_.clear(); }

 private:
  struct Turn {
    std::string question;
    std::string answer;
  };

  std::optional<std::string> system_;
  std::vector<Turn> turns_;
};

}  // namespace snug
