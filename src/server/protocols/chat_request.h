#pragma once

#include "chat/answer_grammar.h"
#include "server/protocols/work.h"

// The messages and tools of OpenAI's chat. Both throw Rejection.
namespace snug::server {

// From `tools`, `tool_choice` and `parallel_tool_calls`. Borrows from the body.
AnswerDemands read_tool_demands(const Context& context, const Fields& body);

// As this model's template wants them. The tools have been read.
Messages read_chat_prompt(const Context& context, const Fields& body, bool shows_tools, size_t values_left);

}  // namespace snug::server
