#include "chat/message_adapter.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/string_util.h"

namespace snug {
namespace {

constexpr size_t kShortIdBytes = 9;

// In the same place, if it has the member already.
void set(Json& object, std::string_view name, Json value) {
  Json::Object members = object.object();
  const auto found = std::ranges::find(members, name, &Json::Object::value_type::first);
  (found != members.end() ? found->second : members.emplace_back(name, Json()).second) = std::move(value);
  object = std::move(members);
}

Json message_of(const char* role, std::string content) {
  return Json::Object{{"role", role}, {"content", std::move(content)}};
}

bool has_role(const Json& message, std::string_view role) { return message["role"].string() == role; }

Json call_of(std::string name, Json arguments) {
  return Json::Object{
      {"id", "123456789"},
      {"type", "function"},
      {"function", Json::Object{{"name", std::move(name)}, {"arguments", std::move(arguments)}}}};
}

std::string short_id(const std::string& id) {
  if (id.size() < kShortIdBytes) return std::string(kShortIdBytes - id.size(), '0') + id;
  std::string end = id.substr(id.size() - kShortIdBytes);
  std::ranges::replace_if(end, [](char byte) { return (byte & 0x80) != 0; }, '0');
  return end;
}

// For a template that shows one call a turn: each gets its own, with its result after it.
void separate_calls(Json::Array& messages) {
  Json::Array result;
  for (size_t index = 0; index < messages.size();) {
    Json message = std::move(messages[index++]);
    const Json calls = message["tool_calls"];
    if (!calls.is_array() || calls.array().size() == 1) {
      result.push_back(std::move(message));
      continue;
    }
    size_t end = index;
    while (end < messages.size() && has_role(messages[end], "tool")) ++end;
    const std::span<Json> answers = std::span(messages).subspan(index, end - index);
    for (const Json& call : calls.array()) {
      set(message, "tool_calls", Json::Array(1, call));
      result.push_back(std::exchange(message, message_of("assistant", "")));
      const auto answer = std::ranges::find_if(answers, [&](const Json& one) {
        return one["tool_call_id"].is_string() && one["tool_call_id"].string() == call["id"].string();
      });
      if (answer != answers.end()) result.push_back(std::exchange(*answer, Json()));
    }
    for (Json& answer : answers) {
      if (!answer.is_null()) result.push_back(std::move(answer));
    }
    index = end;
  }
  messages = std::move(result);
}

// For a template without the role. Turns still alternate.
void fold_results(Json::Array& messages, std::string_view role) {
  Json::Array result;
  std::vector<std::string> texts;
  const auto end_turn = [&] {
    if (!texts.empty()) result.push_back(message_of("user", join(std::exchange(texts, {}), "\n\n")));
  };
  for (Json& message : messages) {
    if (has_role(message, role)) {
      texts.push_back("The function returned:\n" + message["content"].string());
    } else if (has_role(message, "user") && !texts.empty()) {
      texts.push_back(message["content"].string());
    } else {
      end_turn();
      result.push_back(std::move(message));
    }
  }
  end_turn();
  messages = std::move(result);
}

// Kimi reads a call's name from its id, and finds the result by it.
void number_calls(Json::Array& messages, const std::string& prefix) {
  std::vector<std::pair<std::string, std::string>> ids;  // The last turn's, old and new.
  size_t count = 0;
  for (Json& message : messages) {
    if (const Json& id = message["tool_call_id"]; id.is_string()) {
      const auto found = std::ranges::find(ids, id.string(), &decltype(ids)::value_type::first);
      if (found == ids.end()) continue;
      set(message, "tool_call_id", found->second);
      ids.erase(found);
    }
    if (!message["tool_calls"].is_array()) continue;
    Json::Array calls = message["tool_calls"].array();
    ids.clear();
    for (Json& call : calls) {
      ids.emplace_back(call["id"].string(),
                       fmt::format("{}{}:{}", prefix, call["function"]["name"].string(), count++));
      set(call, "id", ids.back().second);
    }
    set(message, "tool_calls", std::move(calls));
  }
}

bool has_marks(const Json& content) {
  return content.is_string() && content.string().find(kPartMark) != std::string::npos;
}

Json text_part(std::string text) { return Json::Object{{"type", "text"}, {"text", std::move(text)}}; }

// As in vLLM, a tool's result stays a string.
void split_contents(Json::Array& messages) {
  for (Json& message : messages) {
    std::vector<std::string> texts;
    if (message["parts"].is_array()) {
      for (const Json& part : message["parts"].array()) texts.push_back(part.string());
    }
    Json::Object members = message.object();
    std::erase_if(members, [](const auto& member) { return member.first == "parts"; });
    message = std::move(members);
    if (!message["content"].is_string() || has_role(message, "tool") || has_marks(message["content"]))
      continue;
    if (join(texts, "\n") != message["content"].string()) texts = {message["content"].string()};
    Json::Array parts;
    for (std::string& text : texts) parts.push_back(text_part(std::move(text)));
    set(message, "content", std::move(parts));
  }
}

}  // namespace

bool needs_parts(const ChatTemplate& chat_template) {
  const auto shows = [&](Json content) {
    const Json message = Json::Object{{"role", "user"}, {"content", std::move(content)}};
    try {
      return chat_template.render({.messages = Json::Array(1, message), .most_bytes = kMiB}).find("Hello") !=
             std::string::npos;
    } catch (const Error&) {
      return false;
    }
  };
  const ChatOptions::Content content = chat_template.options().content;
  if (content != ChatOptions::Content::automatic) return content == ChatOptions::Content::parts;
  return !shows("Hello") && shows(Json::Array(1, text_part("Hello")));
}

std::vector<size_t> split_at_images(Json::Array& messages) {
  std::vector<size_t> numbers;
  for (Json& message : messages) {
    if (!has_marks(message["content"])) continue;
    Json::Array parts;
    bool is_text = false;
    for (const std::string_view piece : split(message["content"].string(), kPartMark)) {
      is_text = !is_text;
      if (piece.empty()) continue;
      parts.push_back(is_text ? text_part(std::string(piece)) : Json::Object{{"type", "image"}});
      if (!is_text) numbers.push_back(parse_unsigned(piece).value_or(0));
    }
    set(message, "content", std::move(parts));
  }
  return numbers;
}

MessageAdapter::MessageAdapter(const ChatTemplate& chat_template, std::optional<CallSyntax> syntax)
    : syntax_(std::move(syntax)),
      knows_developer_(chat_template.mentions("developer'") || chat_template.mentions("developer\"")),
      has_thinking_switch_(chat_template.mentions("thinking") || chat_template.mentions("[MODEL_SETTINGS]")) {
  Json tools = Json::parse(R"([{"type": "function", "function": {"name": "listed_name", "description": "d",
      "parameters": {"type": "object", "properties": {"a": {"type": "string", "description": "d"}}}}}])",
                           "a tool");
  const auto render = [&](const Json::Array& after_question) {
    Json::Array messages = {message_of("user", "Hello")};
    messages.insert(messages.end(), after_question.begin(), after_question.end());
    adapt_members(messages);
    if (wants_parts_) split_contents(messages);
    try {
      return chat_template.render({.messages = std::move(messages), .tools = tools, .most_bytes = kMiB});
    } catch (const Error&) {
      return std::string();
    }
  };
  const auto has = [](const std::string& text, const char* part) {
    return text.find(part) != std::string::npos;
  };
  const Json call = call_of("first_name", Json::Object{{"a", "its_value"}});
  Json turn = message_of("assistant", "");
  set(turn, "tool_calls", Json::Array(1, call));
  Json result = message_of("tool", "its_result");
  set(result, "tool_call_id", call["id"]);

  wants_parts_ = needs_parts(chat_template);
  shows_tools_ = has(render({}), "listed_name");
  shows_results_ = has(render({turn, result}), "its_result");
  if (!shows_results_ && chat_template.mentions("'environment'")) {
    result_role_ = "environment";  // OLMo 3's.
    shows_results_ = has(render({turn, result}), "its_result");
  }
  // Some print an object as Python does, and some escape a string again.
  const auto shows_call = [&](const std::string& text) {
    return has(text, "its_value") && !has(text, "'a': 'its_value'") && !has(text, "\\\"its_value");
  };
  for (int way = 0; way < 4 && !shows_calls_; ++way) {
    wants_text_arguments_ = (way & 1) != 0;
    wants_null_content_ = (way & 2) != 0;
    const std::string text = render({turn, result});
    shows_calls_ = shows_call(text);
    if (shows_calls_) shows_results_ = has(text, "its_result");
  }
  if (!shows_calls_) wants_text_arguments_ = wants_null_content_ = false;
  if (shows_calls_) {
    Json without_content = turn;
    set(without_content, "content", Json());
    takes_null_content_ = true;  // Or this trial's content would be filled in.
    takes_null_content_ = shows_call(render({without_content, result}));
  }
  set(turn, "tool_calls", Json::Array{call, call_of("second_name", Json::Object())});
  shows_several_calls_ = has(render({turn, result, result}), "second_name");

  // Both members are optional, but gpt-oss's template fails without the first and Muse's without either.
  const Json function = tools.array()[0]["function"];
  const auto fails_without = [&](std::string_view name) {
    Json::Object members = function.object();
    std::erase_if(members, [&](const auto& member) { return member.first == name; });
    tools = Json::Array(1, Json::Object{{"type", "function"}, {"function", std::move(members)}});
    return render({}).empty();
  };
  needs_descriptions_ = fails_without("description");
  needs_parameters_ = fails_without("parameters");
}

void MessageAdapter::adapt_members(Json::Array& messages) const {
  const bool has_short_ids = syntax_ && syntax_->has_short_ids;
  if (syntax_ && syntax_->numbers_calls) number_calls(messages, syntax_->name_prefix);
  for (Json& message : messages) {
    if (has_role(message, "tool")) set(message, "role", result_role_);
    if (has_role(message, "developer") && !knows_developer_) set(message, "role", "system");
    if (has_short_ids && message["tool_call_id"].is_string())
      set(message, "tool_call_id", short_id(message["tool_call_id"].string()));
    const bool has_calls = message["tool_calls"].is_array();
    if (message["content"].is_null() && !(has_calls && takes_null_content_)) set(message, "content", "");
    if (!has_calls) continue;
    // gpt-oss's template takes a call's `content` as its reasoning, and refuses to have both.
    if (syntax_ && syntax_->channels && !syntax_->has_tags() && message["content"].is_string() &&
        !message["content"].string().empty()) {
      for (const std::string_view name : {"reasoning", "reasoning_content"}) set(message, name, Json());
    }
    Json::Array calls = message["tool_calls"].array();
    for (Json& call : calls) {
      if (has_short_ids) set(call, "id", short_id(call["id"].string()));
      if (!wants_text_arguments_) continue;
      Json function = call["function"];
      set(function, "arguments", function["arguments"].dump());
      set(call, "function", std::move(function));
    }
    set(message, "tool_calls", std::move(calls));
    if (wants_null_content_) set(message, "content", Json());
  }
}

std::string MessageAdapter::spell(const Json::Array& calls) const {
  std::vector<std::string> texts;
  for (const Json& call : calls) {
    const Json& arguments = call["function"]["arguments"];
    texts.push_back(syntax_->before_name + syntax_->head(call["function"]["name"].string(), texts.size()) +
                    (arguments.is_string() ? arguments.string() : syntax_->notation.write(arguments, true)) +
                    syntax_->after_arguments);
  }
  return syntax_->trigger + syntax_->lead + join(texts, syntax_->between) + syntax_->close;
}

void MessageAdapter::fold_calls(Json::Array& messages) const {
  for (Json& message : messages) {
    if (!message["tool_calls"].is_array()) continue;
    const std::string& content = message["content"].string();
    message = message_of("assistant",
                         content + (content.empty() ? "" : "\n") + spell(message["tool_calls"].array()));
  }
}

void MessageAdapter::describe_tools(Json::Array& messages, const Json& tools) const {
  Json::Array functions;
  for (const Json& tool : tools.array()) functions.push_back(tool["function"]);
  const bool has_system = has_role(messages[0], "system");
  if (syntax_->fallback == Fallback::system_member) {
    if (!has_system) messages.insert(messages.begin(), message_of("system", "You are a helpful assistant."));
    set(messages[0], syntax_->system_member, Json(std::move(functions)).dump());
    return;
  }
  std::string text = "You can call these functions:\n";
  for (const Json& function : functions) text += function.dump() + "\n";
  const bool is_json = syntax_->notation.kind == grammar::Notation::Kind::json;
  const Json example =
      is_json ? Json(R"({"ARGUMENT_NAME": VALUE})") : Json::Object{{"ARGUMENT_NAME", "VALUE"}};
  text += "To call one, reply in this form and add nothing else:\n" +
          spell({call_of("FUNCTION_NAME", example)}) + "\nIf no function is needed, answer as usual.";
  // Some of these templates refuse a system message, so none is made.
  const std::string content = messages[0]["content"].is_string() ? messages[0]["content"].string() : "";
  set(messages[0], "content", has_system ? content + "\n\n" + text : text + "\n\n" + content);
}

void MessageAdapter::adapt(Json::Array& messages, Json& tools) const {
  if (shows_calls_ && !shows_several_calls_) separate_calls(messages);
  adapt_members(messages);
  if (takes_tools()) adapt_tools(messages, tools);
  if (wants_parts_) split_contents(messages);
}

void MessageAdapter::adapt_tools(Json::Array& messages, Json& tools) const {
  if (!shows_calls_) fold_calls(messages);
  if (!shows_results_) fold_results(messages, result_role_);
  if (tools.is_null()) return;
  if (!shows_tools_) return describe_tools(messages, std::exchange(tools, Json()));
  if (!needs_descriptions_ && !needs_parameters_) return;
  Json::Array described = tools.array();
  for (Json& tool : described) {
    Json function = tool["function"];
    if (needs_descriptions_ && !function["description"].is_string()) set(function, "description", "");
    if (needs_parameters_ && function["parameters"].is_null())
      set(function, "parameters", Json::Object{{"type", "object"}, {"properties", Json::Object()}});
    set(tool, "function", std::move(function));
  }
  tools = std::move(described);
}

}  // namespace snug
