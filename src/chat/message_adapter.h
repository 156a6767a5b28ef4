#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/call_syntax.h"

namespace snug {

// In the `content` of a message that has images, this byte, which UTF-8 never has, stands on both sides of
// each one's number. With no number, the two part one text from the next.
inline constexpr char kPartMark = '\xff';

// Whether the template shows a message only if its content is a list of parts.
bool needs_parts(const ChatTemplate& chat_template);
// Makes each content that has marks a list of parts. Returns the images' numbers, in the messages' order.
std::vector<size_t> split_at_images(Json::Array& messages);

// Templates differ in what they need of tools, calls and results. This finds out by rendering a small chat,
// and rewrites OpenAI's messages to suit. The default changes nothing and takes no tools.
class MessageAdapter {
 public:
  MessageAdapter() = default;
  MessageAdapter(const ChatTemplate& chat_template, std::optional<CallSyntax> syntax);

  [[nodiscard]] bool takes_tools() const {
    return syntax_ && (shows_tools_ || syntax_->fallback != Fallback::none);
  }
  [[nodiscard]] bool takes_calls() const { return shows_calls_ || takes_tools(); }
  [[nodiscard]] bool wants_parts() const { return wants_parts_; }
  [[nodiscard]] bool can_skip_reasoning() const { return has_thinking_switch_; }

  // Each message has a `role` and a string `content`. Only an assistant's may be null, and no other member.
  // Each of its `tool_calls` has a string `id`, and a `function` with a `name` and an object of `arguments`.
  // If wants_parts(), it may also have the list of `parts` that its content was joined from.
  // `tools` is a list or null, and becomes null if they went into the messages.
  void adapt(Json::Array& messages, Json& tools) const;

 private:
  using Fallback = CallSyntax::Fallback;

  void adapt_members(Json::Array& messages) const;
  void adapt_tools(Json::Array& messages, Json& tools) const;
  void fold_calls(Json::Array& messages) const;
  void describe_tools(Json::Array& messages, const Json& tools) const;
  [[nodiscard]] std::string spell(const Json::Array& calls) const;

  std::optional<CallSyntax> syntax_;
  bool shows_tools_ = false;
  bool shows_calls_ = false;
  bool shows_several_calls_ = false;
  bool shows_results_ = true;
  const char* result_role_ = "tool";
  bool wants_parts_ = false;
  bool wants_text_arguments_ = false;
  bool wants_null_content_ = false;
  bool takes_null_content_ = false;
  bool needs_descriptions_ = false;
  bool needs_parameters_ = false;
  bool knows_developer_ = true;
  bool has_thinking_switch_ = false;
};

}  // namespace snug
