#include "server/protocols/responses/output.h"

#include <ctime>

#include "base/error.h"
#include "server/protocols/block_reader.h"
#include "server/protocols/json_pieces.h"
#include "server/protocols/responses/input.h"

namespace snug::server::responses {
namespace {

using Block = BlockReader::Block;
using Event = BlockReader::Event;
using Kind = BlockReader::Kind;

// How each kind of block is written. Its text goes between `before` and `after`.
struct Form {
  const char* id_prefix;
  const char* type;
  const char* event;  // Followed by .delta or .done.
  const char* before;
  const char* after;
};

const Form& form_of(const Block& block) {
  static constexpr Form kForms[] = {
      {"rs", "reasoning", "reasoning_text", R"({"type": "reasoning_text", "text": ")", R"("})"},
      {"msg", "message", "output_text",
       R"({"type": "output_text", "annotations": [], "logprobs": [], "text": ")", R"("})"},
      {"fc", "function_call", "function_call_arguments", "\"", "\""}};
  return kForms[static_cast<size_t>(block.kind)];
}

std::string item_id(const Response& response, const Block& block) {
  return fmt::format("{}_{}{:04x}", form_of(block).id_prefix, response.id.substr(kIdPrefix.size()),
                     block.index);
}

// Up to its arguments, or into the list of its content.
std::string item_start(const Response& response, const Block& block) {
  Json::Object members = {{"id", item_id(response, block)}, {"type", form_of(block).type}};
  if (block.kind == Kind::reasoning) members.emplace_back("summary", Json::Array());
  if (block.kind == Kind::text) members.emplace_back("role", "assistant");
  if (block.kind != Kind::call) return opened(std::move(members)) + ", \"content\": [";
  members.emplace_back("call_id", block.call_id);
  const auto found = response.namespaces.find(block.name);
  const bool has_namespace = found != response.namespaces.end();
  if (has_namespace) members.emplace_back("namespace", found->second.first);
  members.emplace_back("name", has_namespace ? found->second.second : block.name);
  return opened(std::move(members)) + ", \"arguments\": ";
}

std::string item_end(const Block& block, const char* status) {
  return fmt::format(R"({}, "status": "{}"}})", block.kind == Kind::call ? "" : "]", status);
}

// These two read the rest of a block that has just begun, and that the engine has finished.
Reply write_part(std::string& out, BlockReader& reader) {
  out += form_of(reader.block()).before;
  co_yield write_block_text(out, reader);
  out += form_of(reader.block()).after;
}

Reply write_item(std::string& out, const Response& response, BlockReader& reader) {
  out += item_start(response, reader.block());
  co_yield write_part(out, reader);
  out += item_end(reader.block(), reader.block().is_cut_short ? "incomplete" : "completed");
}

Reply write_output(std::string& out, const Response& response, uint32_t& reasoning_tokens) {
  BlockReader reader(response.chat.source(0));
  out += '[';
  while (reader.next() == Event::begin) {
    out += reader.block().index > 0 ? ", " : "";
    co_yield write_item(out, response, reader);
  }
  out += ']';
  reasoning_tokens = reader.reasoning_tokens();
}

// Passes on all of the output now, a little at a time. Returns how many tokens were reasoning.
uint32_t read_output(const Response& response, const std::function<void(std::string_view)>& take) {
  std::string piece;
  uint32_t reasoning_tokens = 0;
  for (Reply reply = write_output(piece, response, reasoning_tokens); !reply.is_done(); piece.clear()) {
    reply.resume();
    take(piece);
  }
  return reasoning_tokens;
}

const char* status_of(const Job& job) {
  const Ending ending = job.progress().ending;
  return ending == Ending::failed ? "failed" : ending == Ending::length ? "incomplete" : "completed";
}

// Members, without braces.
std::string outcome_of(const Job& job, uint32_t reasoning_tokens) {
  const Job::Progress progress = job.progress();
  const size_t input_tokens = job.order().prompt.size();
  const Json usage = Json::Object{
      {"input_tokens", input_tokens},
      {"input_tokens_details", Json::Object{{"cached_tokens", job.cached_tokens}, {"cache_write_tokens", 0}}},
      {"output_tokens", progress.new_tokens},
      {"output_tokens_details", Json::Object{{"reasoning_tokens", reasoning_tokens}}},
      {"total_tokens", input_tokens + progress.new_tokens}};
  const bool has_failed = progress.ending == Ending::failed;
  const bool is_cut_short = progress.ending == Ending::length;
  const Json error = Json::Object{{"code", "server_error"}, {"message", job.failure}};
  const Json details = Json::Object{{"reason", "max_output_tokens"}};
  return opened({{"status", status_of(job)},
                 {"completed_at", has_failed || is_cut_short ? Json() : Json(std::time(nullptr))},
                 {"error", has_failed ? error : Json()},
                 {"incomplete_details", is_cut_short ? details : Json()},
                 {"usage", usage}})
      .substr(1);
}

// Once the job has ended: completes the head, and stores the response.
void conclude(Response& response) {
  const Work& work = *response.chat.work;
  size_t output_bytes = 0;
  const uint32_t reasoning_tokens =
      read_output(response, [&](std::string_view piece) { output_bytes += piece.size(); });
  response.head += ", " + outcome_of(work.job(0), reasoning_tokens);
  if (response.input.empty() || work.job(0).progress().ending == Ending::failed) return;
  const auto write = [&](std::string& out) {
    read_output(response, [&](std::string_view piece) { out += piece; });
  };
  work.context().responses->add(
      {response.id, response.head, response.previous, response.input, output_bytes, write});
}

Reply write_concluded(std::string& out, const Response& response) {
  uint32_t reasoning_tokens = 0;
  co_yield write_json(out, response.head);
  out += ", \"output\": ";
  co_yield write_output(out, response, reasoning_tokens);
  out += '}';
}

// Borrows both.
class EventWriter {
 public:
  EventWriter(std::string& out, const Response& response) : out_(out), response_(response) {}

  Reply write_start(const char* type) {
    open(type);
    out_ += ", \"response\": ";
    co_yield write_json(out_, response_.head);
    out_ +=
        R"(, "status": "in_progress", "error": null, "incomplete_details": null, "usage": null, "output": []})";
    close();
  }

  void begin_item(const Block& block) {
    const bool is_call = block.kind == Kind::call;
    open("output_item.added");
    out_ += fmt::format(R"(, "output_index": {}, "item": {}{}{})", block.index, item_start(response_, block),
                        is_call ? "\"\"" : "", item_end(block, "in_progress"));
    close();
    if (is_call) return;
    open_in("content_part.added", block);
    out_ += fmt::format(R"(, "part": {}{})", form_of(block).before, form_of(block).after);
    close();
  }

  void add_text(const Block& block, const std::string& text) {
    open_text("delta", block);
    out_ += ", \"delta\": " + Json(text).dump();
    close();
  }

  // Each of these events has the whole text again.
  Reply end_item(BlockReader& start) {
    const Block block = start.block();
    std::optional<BlockReader> copy(start);
    open_text("done", block);
    out_ += block.kind == Kind::call ? R"(, "arguments": ")" : R"(, "text": ")";
    co_yield write_block_text(out_, *copy);
    out_ += '"';
    close();
    if (block.kind != Kind::call) {
      open_in("content_part.done", block);
      out_ += ", \"part\": ";
      co_yield write_part(out_, copy.emplace(start));
      close();
    }
    open("output_item.done");
    out_ += fmt::format(R"(, "output_index": {}, "item": )", block.index);
    co_yield write_item(out_, response_, start);
    close();
  }

  Reply write_end() {
    open(status_of(response_.chat.work->job(0)));
    out_ += ", \"response\": ";
    co_yield write_concluded(out_, response_);
    close();
  }

 private:
  void open(std::string_view type) {
    out_ += fmt::format("event: response.{0}\ndata: {{\"type\": \"response.{0}\", \"sequence_number\": {1}",
                        type, count_++);
  }

  void open_in(std::string_view type, const Block& block) {
    open(type);
    out_ += fmt::format(R"(, "item_id": "{}", "output_index": {})", item_id(response_, block), block.index);
    if (block.kind != Kind::call) out_ += ", \"content_index\": 0";
  }

  void open_text(std::string_view step, const Block& block) {
    open_in(fmt::format("{}.{}", form_of(block).event, step), block);
    if (block.kind == Kind::text) out_ += ", \"logprobs\": []";
    if (block.kind == Kind::call && step == "done") {
      const auto found = response_.namespaces.find(block.name);
      out_ += ", \"name\": " +
              Json(found != response_.namespaces.end() ? found->second.second : block.name).dump();
    }
  }

  void close() { out_ += "}\n\n"; }

  std::string& out_;
  const Response& response_;
  size_t count_ = 0;
};

Reply write_items(EventWriter& events, const ChatWork& chat) {
  BlockReader reader(chat.source(0));
  std::optional<BlockReader> start;
  while (!reader.is_done()) {
    const Event event = reader.next();
    if (event == Event::begin) events.begin_item(start.emplace(reader).block());
    if (event == Event::text) events.add_text(reader.block(), reader.text());
    if (event == Event::end) co_yield events.end_item(*start);
    co_yield reader.pause_after(event);
  }
}

}  // namespace

Reply write_whole(Exchange& exchange, Response response) {
  co_yield response.chat.work->until_ended();
  conclude(response);
  exchange.begin_json();
  co_yield write_concluded(exchange.output, response);
}

Reply write_events(Exchange& exchange, Response response) {
  exchange.begin_events();
  EventWriter events(exchange.output, response);
  co_yield events.write_start("created");
  co_yield events.write_start("in_progress");
  co_yield write_items(events, response.chat);
  conclude(response);
  co_yield events.write_end();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a coroutine outlives its call.
Reply write_stored(Exchange& exchange, std::shared_ptr<const ResponseStore::Entry> entry) {
  exchange.begin_json();
  co_yield write_json(exchange.output, entry->head);
  exchange.output += ", \"output\": ";
  co_yield write_json(exchange.output, entry->turn->output);
  exchange.output += '}';
}

}  // namespace snug::server::responses
