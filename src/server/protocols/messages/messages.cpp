// Anthropic's Messages: its routes, and the settings of a request.

#include "base/error.h"
#include "base/string_util.h"
#include "server/protocols/json_pieces.h"
#include "server/protocols/messages/input.h"
#include "server/protocols/messages/output.h"
#include "server/protocols/protocols.h"
#include "server/protocols/translation.h"
#include "server/served_models.h"

namespace snug::server::messages {
namespace {

constexpr std::string_view kOwnNames =
    "system messages tools tool_choice stop_sequences thinking output_config output_format metadata";
constexpr Translation::Rename kRenames[] = {{"stop", "stop_sequences"},
                                            {"response_format", "output_config.format"},
                                            {"thinking_token_budget", "thinking.budget_tokens"},
                                            {"continue_final_message", "messages"}};

void reject_unsupported(const Fields& body) {
  for (const std::string_view name : {"container", "mcp_servers", "compaction", "resumption", "thread"})
    body.reject_unless(name, {});
  Fields(body["output_config"], "output_config").reject_unless("task_budget", {});
  // The chat template decides how much earlier thinking the model sees.
  for (const Json& edit :
       list_of(Fields(body["context_management"], "context_management")["edits"], "context_management")) {
    const std::string& type = string_in(edit, "type", "context_management");
    if (!type.starts_with("clear_thinking"))
      reject_field("context_management",
                   fmt::format("holds the edit '{}', which is not supported. Leave it out", printable(type)));
  }
}

void read_tool_choice(const Fields& body, Translation& chat) {
  const Fields choice(body["tool_choice"], "tool_choice");
  if (!body.has("tool_choice")) return;
  const std::string_view type = string_or_empty(choice.values(), "type");
  if (type != "auto" && type != "none" && type != "any" && type != "tool")
    reject_field("tool_choice", "must have the `type` auto, any, tool or none");
  chat.set("tool_choice", type == "tool"  ? function_choice(string_in(choice.values(), "name", "tool_choice"))
                          : type == "any" ? "required"
                                          : choice["type"]);
  if (choice.flag("disable_parallel_tool_use").value_or(false)) chat.set("parallel_tool_calls", false);
}

void read_thinking(const Fields& body, const Json& effort, Translation& chat) {
  const Fields thinking(body["thinking"], "thinking");
  const std::string_view type = string_or_empty(thinking.values(), "type");
  if (type == "disabled") return chat.set_effort("none", "thinking");
  chat.set_effort(effort, "output_config.effort");
  if (!body.has("thinking")) return;
  if (type != "enabled" && type != "adaptive")
    reject_field("thinking", "must have the `type` enabled, adaptive or disabled");
  chat.turn_reasoning_on();
  chat.set("thinking_token_budget", thinking["budget_tokens"]);
}

Json read_format(const Fields& body) {
  const bool is_older = body["output_config"]["format"].is_null();
  const Json& format = is_older ? body["output_format"] : body["output_config"]["format"];
  if (format.is_null()) return {};
  if (string_or_empty(format, "type") != "json_schema" || !format["schema"].is_object())
    reject_field(is_older ? "output_format" : "output_config.format",
                 "must have the `type` json_schema, and a `schema`");
  return Json::Object{{"type", "json_schema"}, {"json_schema", Json::Object{{"schema", format["schema"]}}}};
}

Translation translate(const Context& context, const Fields& body) {
  reject_unsupported(body);
  Translation chat(context, body, kOwnNames, kRenames);
  Input input = read_input(body);
  chat.set("messages", std::move(input.messages));
  chat.set("tools", std::move(input.tools));
  if (input.has_prefill) chat.set("continue_final_message", true);
  chat.set("stop", body["stop_sequences"]);
  chat.set("response_format", read_format(body));
  read_tool_choice(body, chat);
  read_thinking(body, input.effort, chat);
  return chat;
}

}  // namespace

Reply create(const Context& context, Exchange& exchange, const Fields& body) {
  const std::optional<uint32_t> max_tokens = body.count("max_tokens", 1);
  if (!max_tokens) reject_field("max_tokens", "is required");
  Message message{.chat = translate(context, body).prepare(exchange.dialect, Message::kParsers)};
  message.head = opened({{"id", "msg_" + random_id()},
                         {"type", "message"},
                         {"role", "assistant"},
                         {"model", resolve_model(context, body).name}});
  message.stops = body.stops("stop_sequences", kMostStops);
  message.max_tokens = *max_tokens;
  message.omits_thinking = string_or_empty(body["thinking"], "display") == "omitted";
  message.chat.work->charge(message.stops.size() * 2 * kMostStopBytes);
  message.chat.work->submit();
  return (body.flag("stream").value_or(false) ? write_events : write_whole)(exchange, std::move(message));
}

Reply count_tokens(const Context& context, Exchange& exchange, const Fields& body) {
  exchange.answer(Json::Object{{"input_tokens", translate(context, body).count_tokens()}});
  return {};
}

}  // namespace snug::server::messages
