#pragma once

#include "api/requests/fields.h"

namespace snug::server::messages {

// Begins the signature of thinking. If that is not displayed, it follows.
inline constexpr std::string_view kSignature = "snug:";

// In the form of OpenAI's chat.
struct Input {
  Json::Array messages;
  Json::Array tools;
  bool has_prefill = false;  // The assistant's last message is to be continued.
  Json effort;               // The latest that was asked for, or null.
};

// The `system`, `messages` and `tools` of Anthropic's Messages. Throws BadField.
Input read_input(const Fields& body);

}  // namespace snug::server::messages
