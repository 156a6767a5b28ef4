#include "server/protocols/chat_message.h"

#include <random>

#include "base/error.h"
#include "server/protocols/json_pieces.h"

namespace snug::server {
namespace {

using Part = AnswerParser::Part;
using Kind = Part::Kind;

// Reads the whole answer for one of its members, so that none of it is stored. Leaves `out` as it is if the
// answer has no such part.
Reply write_member(std::string& out, const MessageSource& source, Kind kind, bool& is_there) {
  AnswerReader reader = source.reader();
  AnswerParser parser(source.plan);
  size_t calls = 0;
  is_there = false;
  while (const std::optional<AnswerReader::Piece> piece = reader.next()) {
    for (const Part& part : parser.push(piece->text, piece->ending != Ending::none)) {
      if (kind == Kind::arguments && part.kind == Kind::call_name) {
        out += std::exchange(is_there, true) ? "\"}}, " : ", \"tool_calls\": [";
        out += fmt::format(R"({{"id": "{}", "type": "function", "function": {{"name": {}, "arguments": ")",
                           source.call_id(calls++), Json(part.text).dump());
      } else if (part.kind == kind) {
        if (!std::exchange(is_there, true)) out += '"';
        append_escaped(out, part.text);
      }
    }
    co_yield Reply::Pause::for_client;
  }
  if (is_there) out += kind == Kind::arguments ? "\"}}]" : "\"";
}

}  // namespace

std::string MessageSource::call_id(size_t call) const {
  constexpr std::string_view kDigits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  const bool is_short = plan.format->calls->has_short_ids;
  std::mt19937_64 random(id_seed + call * kMostSequences + index);
  std::string id = is_short ? "" : "call_";
  while (id.size() < (is_short ? 9 : 29)) id += kDigits[random() % kDigits.size()];
  return id;
}

uint64_t parsing_bytes(const AnswerPlan& plan, size_t answers) {
  if (plan.is_plain()) return 0;
  uint64_t bytes = answers * AnswerParser::kBytes;
  for (const AnswerPlan::Tool& tool : plan.tools) {
    bytes += 2 * sizeof(tool) + tool.name.size();
    for (const auto& parameter : tool.parameters) bytes += 2 * sizeof(parameter) + parameter.first.size();
  }
  return bytes;
}

Reply write_message(std::string& out, MessageSource source, bool& has_calls) {
  out += R"({"role": "assistant")";
  bool is_there = false;
  // Clients are divided over its name.
  for (int name = 0; name < 2; ++name) {
    out += name == 0 ? ", \"reasoning_content\": " : ", \"reasoning\": ";
    if (source.plan.thought != Thought::impossible && source.shows_reasoning)
      co_yield write_member(out, source, Kind::reasoning, is_there);
    if (!is_there) out += "null";
  }
  if (!source.plan.tools.empty()) co_yield write_member(out, source, Kind::arguments, has_calls);
  out += ", \"content\": ";
  co_yield write_member(out, source, Kind::content, is_there);
  out += is_there ? "}" : has_calls ? "null}" : "\"\"}";
}

std::string MessageDeltas::next(const AnswerReader::Piece& piece) {
  std::string reasoning;
  std::string content;
  Json::Array calls;
  const std::vector<Part>& parts = parser_.push(piece.text, piece.ending != Ending::none);
  for (size_t at = 0; at < parts.size(); ++at) {
    const Part& part = parts[at];
    if (part.kind == Kind::call_name) {
      const bool has_arguments = at + 1 < parts.size() && parts[at + 1].kind == Kind::arguments;
      const Json function =
          Json::Object{{"name", part.text}, {"arguments", has_arguments ? parts[++at].text : ""}};
      calls.emplace_back(Json::Object{
          {"index", calls_}, {"id", source_.call_id(calls_)}, {"type", "function"}, {"function", function}});
      ++calls_;
    } else if (part.kind == Kind::arguments) {
      calls.emplace_back(
          Json::Object{{"index", calls_ - 1}, {"function", Json::Object{{"arguments", part.text}}}});
    } else {
      (part.kind == Kind::reasoning ? reasoning : content) += part.text;
    }
  }
  Json::Object delta;
  // OpenAI's own client would join the roles of several deltas into one long string.
  if (!std::exchange(has_begun_, true)) delta.emplace_back("role", "assistant");
  if (!reasoning.empty() && source_.shows_reasoning) {
    delta.emplace_back("reasoning_content", reasoning);
    delta.emplace_back("reasoning", reasoning);
  }
  if (!content.empty() || source_.plan.is_plain()) delta.emplace_back("content", content);
  if (!calls.empty()) delta.emplace_back("tool_calls", std::move(calls));
  return Json(std::move(delta)).dump();
}

}  // namespace snug::server
