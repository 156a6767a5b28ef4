#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "server/protocols/work.h"

// JSON that may be megabytes long, written a piece at a time. All arguments are borrowed.
namespace snug::server {

// Without their quotes, so that they can be joined.
void append_escaped(std::string& out, std::string_view text);
Reply write_text(std::string& out, std::string_view text);
Reply write_answer_text(std::string& out, const Work& work, size_t index, bool keeps_stop);
// As it was given, or spelt from its tokens.
Reply write_prompt_text(std::string& out, const Work& work, size_t index);

// Text that is JSON already.
Reply write_json(std::string& out, std::string_view json);

// A list of item(first) to item(end - 1).
Reply write_list(std::string& out, size_t first, size_t end, std::function<Json(size_t)> item);

// An object's text, left open for more members.
std::string opened(Json::Object members);

}  // namespace snug::server
