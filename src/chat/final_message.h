#pragma once

#include <string>

#include "chat/chat_format.h"
#include "chat/chat_template.h"

// transformers' continue_final_message: the model goes on with a chat's last message.
namespace snug {

// The chat up to the end of that message's own text. Throws as ChatTemplate::render() does.
std::string render_left_open(const ChatTemplate& chat_template, ChatInput input);

// Where the answer then begins. `usual` is what the end of the prompt says.
Thought thought_in_final_message(const ChatFormat& format, const Json& messages, Thought usual);

}  // namespace snug
