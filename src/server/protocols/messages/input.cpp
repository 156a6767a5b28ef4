#include "server/protocols/messages/input.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/string_util.h"
#include "server/protocols/conversation.h"
#include "server/protocols/translation.h"

namespace snug::server::messages {
namespace {

// Claude Code's. It differs from one request to the next, so no prefix could be reused.
constexpr std::string_view kBillingHeader = "x-anthropic-billing-header:";

[[noreturn]] void reject_block(std::string_view type, std::string_view field) {
  reject_field(field,
               fmt::format("holds a block of the type '{}', which is not supported there", printable(type)));
}

Json read_image(const Json& source) {
  const std::string& type = string_in(source, "type", "messages");
  if (type == "url") return image_part(string_in(source, "url", "messages"));
  if (type != "base64")
    reject_field("messages", fmt::format("holds an image whose source has the type '{}'. Send it as base64",
                                         printable(type)));
  return image_part("data:" + string_in(source, "media_type", "messages") + ";base64," +
                    string_in(source, "data", "messages"));
}

Json read_tool(const Json& tool) {
  if (!tool["type"].is_null() && string_in(tool, "type", "tools") != "custom") {
    reject_field(
        "tools",
        fmt::format("of the type '{}' are not supported, only those with an `input_schema`. Leave them out",
                    printable(tool["type"].string())));
  }
  const std::string& name = string_in(tool, "name", "tools");
  if (!tool["input_schema"].is_object())
    reject_field("tools",
                 fmt::format("has no `input_schema` for '{}' that is a JSON schema", printable(name)));
  Json description = tool["description"];
  if (!list_of(tool["input_examples"], "tools").empty())
    description = fmt::format("{}\nExamples of its input: {}", string_or_empty(tool, "description"),
                              tool["input_examples"].dump());
  return function_tool(name, description, tool["input_schema"], tool["strict"]);
}

// Borrows the body.
class Reader {
 public:
  explicit Reader(const Fields& body) {
    for (const Json& tool : list_of(body["tools"], "tools")) tools_.push_back(&tool);
    add_system(body["system"], "system");
  }

  void add_message(const Json& message, bool precedes_user) {
    const std::string& role = string_in(message, "role", "messages");
    const Json& content = message["content"];
    if (role == "system") {
      if (!precedes_user || string_or_empty(message, "clear_at") != "next_user_message")
        add_system(content, "messages");
      return;
    }
    if (role != "user" && role != "assistant")
      reject_field("messages",
                   fmt::format("holds the role '{}'. Use user, assistant or system", printable(role)));
    if (!content.is_string() && !content.is_array())
      reject_field("messages", "must each have a `content` that is a string or a list of blocks");
    if (role == "user") return add_user(content);
    if (content.is_string()) return add_text(content.string());
    for (const Json& block : content.array()) add_answer_block(block);
  }

  // A deferred tool is shown once the conversation has referred to it.
  [[nodiscard]] Json::Array shown_tools() const {
    Json::Array tools;
    for (const Json* tool : tools_) {
      Json function = read_tool(*tool);
      const auto change = is_shown_.find((*tool)["name"].string());
      const bool is_deferred = Fields(*tool, "tools").flag("defer_loading").value_or(false);
      if (change != is_shown_.end() ? change->second : !is_deferred) tools.push_back(std::move(function));
    }
    return tools;
  }

  Conversation conversation;

 private:
  void add_system(const Json& content, std::string_view field) {
    Json::Array parts;
    const auto add = [&](const std::string& text) {
      if (!text.empty()) parts.push_back(text_part(text));
    };
    if (content.is_string()) add(content.string());
    for (const Json& block : content.is_string() ? std::span<const Json>() : list_of(content, field)) {
      const std::string& type = string_in(block, "type", field);
      if (type == "tool_addition" || type == "tool_removal") {
        change_tool(block["tool"], type == "tool_addition", field);
      } else if (type != "text") {
        reject_block(type, field);
      } else if (!string_in(block, "text", field).starts_with(kBillingHeader)) {
        add(block["text"].string());
      }
    }
    conversation.add_system(std::move(parts));
  }

  void change_tool(const Json& change, bool is_added, std::string_view field) {
    const std::string& type = string_in(change, "type", field);
    if (type != "tool_reference" && type != "tool_definition") reject_block(type, field);
    const Json& tool = type == "tool_definition" ? change["definition"] : change;
    const std::string& name = string_in(tool, "name", field);
    is_shown_[name] = is_added;
    if (type != "tool_definition") return;
    std::erase_if(tools_, [&](const Json* other) { return string_or_empty(*other, "name") == name; });
    tools_.push_back(&tool);
  }

  void add_user(const Json& content) {
    if (content.is_string() || content.array().empty()) return conversation.add_user(parts_of(content));
    for (const Json& block : content.array()) {
      Json::Array parts;
      if (string_or_empty(block, "type") != "tool_result") {
        add_parts(block, parts);
        conversation.add_user(std::move(parts));
        continue;
      }
      parts = parts_of(block["content"]);
      // No template has a place for the flag.
      if (Fields(block, "messages").flag("is_error").value_or(false))
        parts.insert(parts.begin(), text_part("The call failed."));
      conversation.add_result(string_in(block, "tool_use_id", "messages"), std::move(parts));
    }
  }

  Json::Array parts_of(const Json& content) {
    if (content.is_string()) return Json::Array(1, text_part(content.string()));
    Json::Array parts;
    for (const Json& block : list_of(content, "messages")) add_parts(block, parts);
    return parts;
  }

  void add_parts(const Json& block, Json::Array& parts) {
    const std::string& type = string_in(block, "type", "messages");
    if (type == "text") return parts.push_back(text_part(string_in(block, "text", "messages")));
    if (type == "image") return parts.push_back(read_image(block["source"]));
    if (type == "document" || type == "search_result") return add_document(block, parts);
    if (type != "tool_reference") reject_block(type, "messages");
    const std::string& name = string_in(block, "tool_name", "messages");
    is_shown_[name] = true;
    parts.push_back(text_part(fmt::format("The tool {} can now be called.", name)));
  }

  void add_document(const Json& block, Json::Array& parts) {
    if (Fields(block["citations"], "citations").flag("enabled").value_or(false))
      reject_field("messages", "asks for `citations`, which are not supported");
    const Json& source = block["source"];
    const std::string_view type = string_or_empty(source, "type");
    if (source.is_object() && type != "text" && type != "content")
      reject_field(
          "messages",
          "holds a `document` that is a PDF, a URL or a file, which is not supported. Send its text");
    for (const std::string_view name : {"title", "source", "context"}) {
      if (block[name].is_string()) parts.push_back(text_part(block[name].string()));
    }
    const Json& content = type == "text"      ? source["data"]
                          : type == "content" ? source["content"]
                                              : block["content"];
    std::ranges::move(parts_of(content), std::back_inserter(parts));
  }

  void add_text(const std::string& text) {
    conversation.add_answer(Json::Array(text.empty() ? 0 : 1, text_part(text)));
  }

  void add_answer_block(const Json& block) {
    const std::string& type = string_in(block, "type", "messages");
    if (type == "text") return add_text(string_in(block, "text", "messages"));
    if (type == "redacted_thinking") return;  // Only Anthropic can read it.
    if (type == "thinking") {
      const std::string& text = string_in(block, "thinking", "messages");
      const std::string_view signature = string_or_empty(block, "signature");
      const bool is_omitted = text.empty() && signature.starts_with(kSignature);
      return conversation.add_reasoning(is_omitted ? std::string(signature.substr(kSignature.size())) : text);
    }
    if (type != "tool_use") reject_block(type, "messages");
    if (!block["input"].is_object())
      reject_field("messages", "holds a `tool_use` whose `input` is not an object");
    conversation.add_call(string_in(block, "id", "messages"), string_in(block, "name", "messages"),
                          block["input"]);
  }

  std::vector<const Json*> tools_;
  std::map<std::string_view, bool> is_shown_;  // For the tools that the conversation names.
};

}  // namespace

Input read_input(const Fields& body) {
  if (!body["messages"].is_array() || body["messages"].array().empty())
    reject_field("messages", "must be a list of at least one message");
  const Json::Array& messages = body["messages"].array();
  const auto last_user = std::find_if(messages.rbegin(), messages.rend(), [](const Json& message) {
    return string_or_empty(message, "role") == "user";
  });
  Input input{.effort = body["output_config"]["effort"]};
  Reader reader(body);
  for (auto message = messages.begin(); message != messages.end(); ++message) {
    reader.add_message(*message, message < last_user.base());
    if (const Json& effort = (*message)["output_config"]["effort"]; !effort.is_null()) input.effort = effort;
  }
  input.tools = reader.shown_tools();
  input.has_prefill = reader.conversation.ends_with_answer();
  input.messages = reader.conversation.take();
  if (!input.has_prefill) return input;
  const Json& last = input.messages.back();
  if (!last["tool_calls"].is_null())
    reject_field("messages", "ends with a `tool_use`. Send its `tool_result` in a user's message after it");
  // An empty one leaves nothing to continue.
  input.has_prefill = !last["content"].array().empty();
  if (!input.has_prefill) input.messages.pop_back();
  return input;
}

}  // namespace snug::server::messages
