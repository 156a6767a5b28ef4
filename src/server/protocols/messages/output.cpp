#include "server/protocols/messages/output.h"

#include "base/error.h"
#include "server/protocols/block_reader.h"
#include "server/protocols/json_pieces.h"
#include "server/protocols/messages/input.h"
#include "server/protocols/messages/json_checker.h"
#include "server/protocols/translation.h"

namespace snug::server::messages {
namespace {

using Block = BlockReader::Block;
using Event = BlockReader::Event;
using Kind = BlockReader::Kind;
using Sink = std::function<void(std::string_view)>;

// The sequence that ended the answer, or null. Of several, the one that ends first.
Json stop_sequence_of(const Message& message) {
  const Work& work = *message.chat.work;
  const Job& job = work.job(0);
  const Job::Progress progress = job.progress();
  if (progress.ending != Ending::stop) return {};
  std::string text;
  for (const TokenId token : job.tokens_before(job.answer_start() + progress.new_tokens)
                                 .last(std::min<size_t>(progress.new_tokens, kMostStopBytes)))
    text += work.tokenizer().bytes_of(token);
  Json found;
  size_t first_end = std::string::npos;
  for (const std::string& stop : message.stops) {
    const size_t start = text.find(stop);
    if (stop.empty() || start == std::string::npos || start + stop.size() >= first_end) continue;
    first_end = start + stop.size();
    found = stop;
  }
  return found;
}

// For a reader that is done.
Json::Object ending_of(const Message& message, const BlockReader& reader) {
  const Job::Progress progress = message.chat.work->job(0).progress();
  const Json sequence = stop_sequence_of(message);
  const char* const limit =
      progress.new_tokens < message.max_tokens ? "model_context_window_exceeded" : "max_tokens";
  return {{"stop_reason", progress.ending == Ending::length ? limit
                          : !sequence.is_null()             ? "stop_sequence"
                          : reader.has_calls()              ? "tool_use"
                                                            : "end_turn"},
          {"stop_sequence", sequence}};
}

// Anthropic's input_tokens leaves out those from the cache.
Json usage_of(const Job& job, uint32_t cached_tokens, uint32_t new_tokens, uint32_t thinking_tokens) {
  return Json::Object{{"input_tokens", job.order().prompt.size() - cached_tokens},
                      {"cache_creation_input_tokens", 0},
                      {"cache_read_input_tokens", cached_tokens},
                      {"output_tokens", new_tokens},
                      {"output_tokens_details", Json::Object{{"thinking_tokens", thinking_tokens}}}};
}

Json final_usage(const Message& message, const BlockReader& reader) {
  const Job& job = message.chat.work->job(0);
  return usage_of(job, job.cached_tokens, job.progress().new_tokens, reader.reasoning_tokens());
}

// Up to the value of its `input`.
std::string call_start(const Block& block) {
  const std::string id = "toolu_" + block.call_id.substr(block.call_id.find('_') + 1);
  return opened({{"type", "tool_use"}, {"id", id}, {"name", block.name}}) + ", \"input\": ";
}

// The input of a call that has just begun, and that the engine has finished. It must be an object, whatever
// the model wrote, and a repair could change its meaning. So faulty text goes whole into a member.
Reply write_input(BlockReader& reader, const Sink& sink) {
  JsonChecker checker;
  for (BlockReader copy = reader; copy.next() == Event::text;) checker.take(copy.text());
  if (!checker.is_object()) sink(fmt::format(R"({{"{}": ")", kFaultyArguments));
  while (reader.next() == Event::text) {
    sink(checker.is_object() ? reader.text() : json_escaped(reader.text()));
    co_yield Reply::Pause::for_client;
  }
  if (!checker.is_object()) sink("\"}");
}

Reply write_block(std::string& out, const Message& message, BlockReader& reader) {
  const Kind kind = reader.block().kind;
  if (kind == Kind::call) {
    const Sink sink = [&](std::string_view json) { out += json; };
    out += call_start(reader.block());
    co_yield write_input(reader, sink);
    out += '}';
    co_return;
  }
  out += kind == Kind::text ? R"({"type": "text", "text": ")"
         : message.omits_thinking
             ? fmt::format(R"({{"type": "thinking", "thinking": "", "signature": "{})", kSignature)
             : fmt::format(R"({{"type": "thinking", "signature": "{}", "thinking": ")", kSignature);
  co_yield write_block_text(out, reader);
  out += "\"}";
}

// Borrows both.
class EventWriter {
 public:
  EventWriter(std::string& out, const Message& message) : out_(out), message_(message) {}

  // `members` each begin with a comma.
  void add(std::string_view type, std::string_view members) {
    open(type);
    out_ += fmt::format("{}}}\n\n", members);
  }

  void begin_block(const Block& block) {
    const std::string empty = block.kind == Kind::call ? call_start(block) + "{}}"
                              : block.kind == Kind::text
                                  ? R"({"type": "text", "text": ""})"
                                  : R"({"type": "thinking", "thinking": "", "signature": ""})";
    add("content_block_start", fmt::format(R"(, "index": {}, "content_block": {})", block.index, empty));
  }

  // What is held back leaves an empty delta, which tells the client that the model is at work.
  void add_text(const Block& block, std::string_view text) {
    if (block.kind == Kind::text) return add_delta(block, "text", "text", text);
    if (block.kind == Kind::call) return add_delta(block, "input_json", "partial_json", "");
    add_delta(block, "thinking", "thinking", message_.omits_thinking ? "" : text);
  }

  Reply end_block(BlockReader& start) {
    const Block block = start.block();
    if (block.kind == Kind::call) {
      const Sink sink = [&](std::string_view json) { add_delta(block, "input_json", "partial_json", json); };
      co_yield write_input(start, sink);
    }
    if (block.kind == Kind::reasoning) {
      open_delta(block, "signature", "signature");
      out_ += kSignature;
      if (message_.omits_thinking) co_yield write_block_text(out_, start);
      close_delta();
    }
    add("content_block_stop", fmt::format(R"(, "index": {})", block.index));
  }

 private:
  void open(std::string_view type) { out_ += fmt::format("event: {0}\ndata: {{\"type\": \"{0}\"", type); }

  void open_delta(const Block& block, std::string_view type, std::string_view member) {
    open("content_block_delta");
    out_ +=
        fmt::format(R"(, "index": {}, "delta": {{"type": "{}_delta", "{}": ")", block.index, type, member);
  }

  void close_delta() { out_ += "\"}}\n\n"; }

  void add_delta(const Block& block, std::string_view type, std::string_view member, std::string_view text) {
    open_delta(block, type, member);
    append_escaped(out_, text);
    close_delta();
  }

  std::string& out_;
  const Message& message_;
};

}  // namespace

Reply write_whole(Exchange& exchange, Message message) {
  co_yield message.chat.work->until_ended();
  exchange.begin_json();
  std::string& out = exchange.output;
  out += message.head + ", \"content\": [";
  BlockReader reader(message.chat.source(0));
  while (reader.next() == Event::begin) {
    out += reader.block().index > 0 ? ", " : "";
    co_yield write_block(out, message, reader);
  }
  Json::Object end = ending_of(message, reader);
  end.emplace_back("usage", final_usage(message, reader));
  out += "], " + Json(std::move(end)).dump().substr(1);
}

Reply write_events(Exchange& exchange, Message message) {
  exchange.begin_events();
  const Work& work = *message.chat.work;
  EventWriter events(exchange.output, message);
  events.add(
      "message_start",
      fmt::format(
          R"(, "message": {}, "content": [], "stop_reason": null, "stop_sequence": null, "usage": {}}})",
          message.head, usage_of(work.job(0), 0, 0, 0).dump()));
  BlockReader reader(message.chat.source(0));
  std::optional<BlockReader> start;
  while (!reader.is_done()) {
    const Event event = reader.next();
    work.throw_if_failed();
    if (event == Event::begin) events.begin_block(start.emplace(reader).block());
    if (event == Event::text) events.add_text(reader.block(), reader.text());
    if (event == Event::end) co_yield events.end_block(*start);
    co_yield reader.pause_after(event);
  }
  events.add("message_delta",
             fmt::format(R"(, "delta": {}, "usage": {})", Json(ending_of(message, reader)).dump(),
                         final_usage(message, reader).dump()));
  events.add("message_stop", "");
}

}  // namespace snug::server::messages
