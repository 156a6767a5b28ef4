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
  // The images go before the first question, whichever that is by then. `needs_parts` is the template's.
  Conversation(std::optional<std::string> system, InputImages images, bool needs_parts)
      : system_(std::move(system)), images_(std::move(images)), needs_parts_(needs_parts) {}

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
  InputImages images_;
  bool needs_parts_;
  std::vector<Turn> turns_;
};

}  // namespace snug
