// OpenAI's chat and completions, with what vLLM and NIM add.

#include <algorithm>
#include <cmath>
#include <ctime>
#include <random>

#include "base/error.h"
#include "base/string_util.h"
#include "server/protocols/chat_message.h"
#include "server/protocols/chat_request.h"
#include "server/protocols/json_pieces.h"
#include "server/protocols/protocols.h"
#include "server/protocols/schemas.h"
#include "text/unicode/unicode.h"

namespace snug::server::openai {
namespace {

struct Shape {
  bool is_chat = false;
  bool streams = false;
  bool streams_usage = false;
  bool echoes = false;
  bool has_logprobs = false;
  bool keeps_stop = false;
  std::unique_ptr<const AnswerPlan> plan;  // For a chat.
  uint64_t id_seed = 0;
  std::string head;  // The members that every object of the response begins with, left open.
};

std::vector<TokenBias> read_biases(const Fields& body) {
  const Fields biases(body["logit_bias"], "logit_bias");
  if (!body.has("logit_bias")) return {};
  const Json::Object& members = body["logit_bias"].object();
  if (members.size() > kMostBiases)
    reject_field("logit_bias", fmt::format("may have at most {} entries", kMostBiases));
  std::vector<TokenBias> list;
  for (const auto& [key, value] : members) {
    const uint64_t token = parse_unsigned(key).value_or(UINT64_MAX);
    if (token > UINT32_MAX || !value.is_number() || !(std::abs(value.number()) <= 100))
      reject_field("logit_bias", "must map token ids to numbers from -100 to 100");
    list.push_back({static_cast<TokenId>(token), static_cast<float>(value.number())});
  }
  return list;
}

// All but the prompt, and what differs between the two routes.
Request read_request(const Fields& body) {
  if (body.has("model") && !body["model"].is_string()) reject_field("model", "must be a string");
  const bool has_no_top_k = body["top_k"].is_number() && body["top_k"].number() == -1;
  Request request{.sampling = {.temperature = body.number("temperature", {0}),
                               .top_k = has_no_top_k ? 0 : body.count("top_k", 0),
                               .top_p = body.number("top_p", {0, 1, true}),
                               .min_p = body.number("min_p", {0, 1}),
                               .repetition_penalty = body.number("repetition_penalty", kPositive),
                               .seed = body.seed(),
                               .samples = true},
                  .stops = body.stops("stop", kMostStops),
                  .ignore_eos = body.flag("ignore_eos").value_or(false),
                  .min_new_tokens = body.count("min_tokens", 0).value_or(0),
                  .stop_tokens = token_ids_of(body["stop_token_ids"], "stop_token_ids"),
                  .penalties = {body.number("presence_penalty", kPenalty).value_or(0),
                                body.number("frequency_penalty", kPenalty).value_or(0)},
                  .biases = read_biases(body)};
  if (request.stop_tokens.size() > kMostStops)
    reject_field("stop_token_ids", fmt::format("may have at most {} entries", kMostStops));
  return request;
}

Shape read_shape(const Context& context, const Fields& body, bool is_chat) {
  static uint64_t count = 0;  // One thread prepares requests.
  const bool streams = body.flag("stream").value_or(false);
  const int64_t now = std::time(nullptr);
  return {
      .is_chat = is_chat,
      .streams = streams,
      .streams_usage = Fields(body["stream_options"], "stream_options").flag("include_usage").value_or(false),
      .keeps_stop = body.flag("include_stop_str_in_output").value_or(false),
      .head = opened({{"id", fmt::format("{}-{:x}{:08x}", is_chat ? "chatcmpl" : "cmpl", now, ++count)},
                      {"object", !is_chat  ? "text_completion"
                                 : streams ? "chat.completion.chunk"
                                           : "chat.completion"},
                      {"created", now},
                      {"model", context.model_name},
                      {"system_fingerprint", "snug"}})};
}

std::vector<Prompt> read_prompts(const Fields& body) {
  const Json& value = body["prompt"];
  const bool is_several = value.is_array() && !value.array().empty() && !value.array()[0].is_number();
  const std::span<const Json> items = is_several ? std::span(value.array()) : std::span(&value, 1);
  if (items.size() > kMostSequences)
    reject_field("prompt", fmt::format("may hold at most {} prompts", kMostSequences));
  std::vector<Prompt> prompts;
  for (const Json& item : items) {
    if (item.is_string()) {
      prompts.emplace_back(RawText{item.string(), body.flag("add_special_tokens").value_or(true)});
    } else if (item.is_array()) {
      prompts.emplace_back(token_ids_of(item, "prompt"));
    } else {
      reject_field("prompt", "must be a string, a list of token ids, or a list of either");
    }
  }
  return prompts;
}

Json finish_reason(Ending ending, bool has_calls = false) {
  if (ending == Ending::none) return {};
  return ending == Ending::length ? "length" : has_calls ? "tool_calls" : "stop";
}

MessageSource message_source(const Work& work, const Shape& shape, size_t index) {
  return {work, index, *shape.plan, shape.keeps_stop, shape.id_seed};
}

Json usage_of(const Work& work) {
  uint64_t prompt_tokens = 0;
  uint64_t cached_tokens = 0;
  uint64_t new_tokens = 0;
  for (size_t index = 0; index < work.size(); ++index) {
    new_tokens += work.job(index).progress().new_tokens;
    if (index % work.answers_each() != 0) continue;
    prompt_tokens += work.job(index).order().prompt.size();
    cached_tokens += work.job(index).cached_tokens;
  }
  return Json::Object{{"prompt_tokens", prompt_tokens},
                      {"completion_tokens", new_tokens},
                      {"total_tokens", prompt_tokens + new_tokens},
                      {"prompt_tokens_details", Json::Object{{"cached_tokens", cached_tokens}}}};
}

Json::Object chat_token(const Work& work, Choice choice) {
  const std::string bytes = work.tokenizer().bytes_of(choice.token);
  Json::Array numbers;
  for (const char byte : bytes) numbers.emplace_back(static_cast<unsigned char>(byte));
  return {{"token", bytes}, {"logprob", choice.logprob}, {"bytes", std::move(numbers)}};
}

Reply write_chat_logprobs(std::string& out, const Work& work, const Job& job, size_t first, size_t end) {
  const auto item = [&](size_t position) -> Json {
    Json::Array top;
    for (const Choice choice : job.top_at(position)) top.emplace_back(chat_token(work, choice));
    Json::Object members = chat_token(work, job.choice_at(position));
    members.emplace_back("top_logprobs", std::move(top));
    return members;
  };
  out += "{\"content\": ";
  co_yield write_list(out, first, end, item);
  out += '}';
}

// Four lists side by side. `offset` counts the characters so far. Nothing comes before a prompt's first
// token.
Reply write_completion_logprobs(std::string& out, const Work& work, const Job& job, size_t first, size_t end,
                                size_t& offset) {
  const auto text_at = [&](size_t position) {
    return work.tokenizer().bytes_of(job.tokens_before(position + 1).back());
  };
  const auto logprob_at = [&](size_t position) {
    return position == 0 ? Json() : Json(job.choice_at(position).logprob);
  };
  const auto top_at = [&](size_t position) {
    if (position == 0) return Json();
    Json::Object top;
    const auto add = [&](Choice choice) {
      // Parts of characters all look the same, and the likeliest is kept.
      const std::string text =
          Json::parse(Json(work.tokenizer().bytes_of(choice.token)).dump(), "a token").string();
      if (std::ranges::find(top, text, &Json::Object::value_type::first) == top.end())
        top.emplace_back(text, choice.logprob);
    };
    std::ranges::for_each(job.top_at(position), add);
    add(job.choice_at(position));
    return Json(std::move(top));
  };
  const auto offset_at = [&](size_t position) {
    const bool is_shown = !work.tokenizer().is_special(job.tokens_before(position + 1).back());
    return std::exchange(offset, offset + (is_shown ? count_characters(text_at(position)) : 0));
  };
  out += "{\"tokens\": ";
  co_yield write_list(out, first, end, text_at);
  out += ", \"token_logprobs\": ";
  co_yield write_list(out, first, end, logprob_at);
  out += ", \"top_logprobs\": ";
  co_yield write_list(out, first, end, top_at);
  out += ", \"text_offset\": ";
  co_yield write_list(out, first, end, offset_at);
  out += '}';
}

// What follows a choice's text, for its positions from `first` to `end`.
Reply write_choice_end(std::string& out, const Work& work, const Shape& shape, size_t index, size_t first,
                       size_t end, Json reason, size_t& offset) {
  out += ", \"logprobs\": ";
  if (!shape.has_logprobs) {
    out += "null";
  } else if (shape.is_chat) {
    co_yield write_chat_logprobs(out, work, work.job(index), first, end);
  } else {
    co_yield write_completion_logprobs(out, work, work.job(index), first, end, offset);
  }
  out += fmt::format(", \"finish_reason\": {}}}", reason.dump());
}

Reply write_whole(Exchange& exchange, std::unique_ptr<Work> work, Shape shape) {
  co_yield work->until_ended();
  exchange.begin_json();
  std::string& out = exchange.output;
  out += shape.head + ", \"choices\": [";
  for (size_t index = 0; index < work->size(); ++index) {
    const Job& job = work->job(index);
    out += fmt::format("{}{{\"index\": {}, ", index > 0 ? ", " : "", index);
    bool has_calls = false;
    if (shape.is_chat) {
      out += "\"message\": ";
      co_yield write_message(out, message_source(*work, shape, index), has_calls);
    } else {
      out += "\"text\": \"";
      if (shape.echoes) co_yield write_prompt_text(out, *work, index);
      co_yield write_answer_text(out, *work, index, shape.keeps_stop);
      out += '"';
    }
    const Job::Progress progress = job.progress();
    const size_t first = shape.echoes ? 0 : job.answer_start();
    size_t offset = 0;
    co_yield write_choice_end(out, *work, shape, index, first, job.answer_start() + progress.new_tokens,
                              finish_reason(progress.ending, has_calls), offset);
  }
  out += "], \"usage\": " + usage_of(*work).dump() + "}";
}

// One choice of a stream.
struct Strand {
  AnswerReader reader;
  std::unique_ptr<MessageDeltas> deltas;  // For a chat.
  bool has_begun = false;
  size_t offset = 0;
};

// Writes the events that are ready.
Reply write_strand(std::string& out, const Work& work, const Shape& shape, size_t index, Strand& strand) {
  const Job& job = work.job(index);
  const std::string lead = fmt::format("data: {}, \"choices\": [{{\"index\": {}, ", shape.head, index);
  const Job::Progress progress = job.progress();
  if (progress.ending == Ending::failed) work.throw_if_failed();
  if (progress.new_tokens == 0 && progress.ending == Ending::none) co_return;
  if (!std::exchange(strand.has_begun, true) && (shape.echoes || progress.new_tokens == 0)) {
    out += lead + "\"text\": \"";
    if (shape.echoes) co_yield write_prompt_text(out, work, index);
    out += '"';
    const size_t first = shape.echoes ? 0 : job.answer_start();
    const Ending ending = progress.new_tokens == 0 ? progress.ending : Ending::none;
    co_yield write_choice_end(out, work, shape, index, first, job.answer_start(), finish_reason(ending),
                              strand.offset);
    out += "]}\n\n";
  }
  while (const std::optional<AnswerReader::Piece> piece = strand.reader.next()) {
    if (shape.is_chat) {
      const std::string delta = strand.deltas->next(*piece);
      if (delta == "{}" && piece->ending == Ending::none && !shape.has_logprobs) continue;
      out += fmt::format(R"({}"delta": {})", lead, delta);
    } else {
      out += fmt::format(R"({}"text": {})", lead, Json(std::string(piece->text)).dump());
    }
    const bool has_calls = shape.is_chat && strand.deltas->has_calls();
    co_yield write_choice_end(out, work, shape, index, piece->position, piece->position + 1,
                              finish_reason(piece->ending, has_calls), strand.offset);
    out += "]}\n\n";
  }
}

Reply write_events(Exchange& exchange, std::unique_ptr<Work> work, Shape shape) {
  exchange.begin_events();
  std::vector<Strand> strands;
  strands.reserve(work->size());
  for (size_t index = 0; index < work->size(); ++index) {
    if (shape.is_chat) {
      const MessageSource source = message_source(*work, shape, index);
      strands.push_back({source.reader(), std::make_unique<MessageDeltas>(source)});
    } else {
      strands.push_back({work->reader(index, shape.keeps_stop)});
    }
  }
  const auto is_done = [](const Strand& strand) { return strand.has_begun && strand.reader.is_done(); };
  while (true) {
    // Whatever the engine makes after this is announced later, so none of it is missed.
    const uint64_t seen = work->progress_count();
    for (size_t index = 0; index < strands.size(); ++index)
      co_yield write_strand(exchange.output, *work, shape, index, strands[index]);
    if (std::ranges::all_of(strands, is_done)) break;
    while (work->progress_count() == seen) co_yield Reply::Pause::for_engine;
  }
  work->throw_if_failed();
  if (shape.streams_usage)
    exchange.output +=
        fmt::format("data: {}, \"choices\": [], \"usage\": {}}}\n\n", shape.head, usage_of(*work).dump());
  exchange.output += "data: [DONE]\n\n";
}

uint32_t read_answer_count(const Fields& body) {
  const uint32_t count = body.count("n", 1, kMostSequences).value_or(1);
  body.reject_unless("best_of", count);
  return count;
}

Work::Fit read_fit(const Fields& body) { return {.keeps_last = body.count("truncate_prompt_tokens", 1)}; }

Reply start(Exchange& exchange, std::unique_ptr<Work> work, Shape shape) {
  work->submit();
  return (shape.streams ? write_events : write_whole)(exchange, std::move(work), std::move(shape));
}

}  // namespace

Reply chat(const Context& context, Exchange& exchange, const Fields& body) {
  body.reject_unsupported({"tools", "tool_choice", "response_format", "reasoning_effort"});
  Request request = read_request(body);
  body.reject_unless("echo", false);
  body.reject_unless("add_special_tokens", false);
  Shape shape = read_shape(context, body, true);
  shape.has_logprobs = body.flag("logprobs").value_or(false);
  request.top_logprobs = body.count("top_logprobs", 0, kMostTopLogprobs).value_or(0);
  if (request.top_logprobs > 0 && !shape.has_logprobs)
    reject_field("top_logprobs", "needs `logprobs` to be true");
  request.max_new_tokens =
      body.count(body.has("max_completion_tokens") ? "max_completion_tokens" : "max_tokens", 1);

  const uint32_t count = read_answer_count(body);
  size_t values_left = body.values_left_of(context.limits.json_values);
  const Json schema = read_schema(body, "response_format", values_left);
  AnswerDemands demands = read_tool_demands(context, body);
  if (!schema.is_null()) demands.schema = &schema;
  request.prompt = read_chat_prompt(context, body, !demands.functions.empty(), values_left);
  std::vector<TokenId> prompt = encode(context, request.prompt);

  const ChatFormat& format = context.service.format();
  shape.plan = std::make_unique<AnswerPlan>(
      plan_answer(format, format.thought_after(prompt, context.service.tokenizer()), demands));
  shape.id_seed = uint64_t{std::random_device()()} << 32 | std::random_device()();
  request.grammar = compile_grammar(*shape.plan, demands, "response_format");
  auto work = std::make_unique<Work>(context, exchange.dialect);
  work->charge(parsing_bytes(*shape.plan, shape.streams ? count : 1));
  work->add(std::move(request), std::move(prompt), count, false, read_fit(body));
  return start(exchange, std::move(work), std::move(shape));
}

Reply complete(const Context& context, Exchange& exchange, const Fields& body) {
  constexpr uint32_t kUsualTokens = 16;
  body.reject_unsupported({"response_format"});
  Request request = read_request(body);
  Shape shape = read_shape(context, body, false);
  shape.echoes = body.flag("echo").value_or(false);
  if (shape.echoes && context.service.model().description().has_encoder())
    reject_field("echo", "is not supported for a model with an encoder");
  shape.has_logprobs = body.has("logprobs");
  request.top_logprobs = body.count("logprobs", 0, kMostTopLogprobs).value_or(0);
  request.scores_prompt = shape.echoes && shape.has_logprobs;
  // As in vLLM, null means no limit, and leaving it out does not.
  request.max_new_tokens =
      body.mentions("max_tokens") ? body.count("max_tokens", shape.echoes ? 0 : 1) : kUsualTokens;
  request.grammar =
      read_text_grammar(body, "response_format", body.values_left_of(context.limits.json_values));
  const uint32_t count = read_answer_count(body);
  auto work = std::make_unique<Work>(context, exchange.dialect);
  for (Prompt& prompt : read_prompts(body)) {
    request.prompt = std::move(prompt);
    work->add(request, count, shape.echoes, read_fit(body));
  }
  return start(exchange, std::move(work), std::move(shape));
}

Json models(const Context& context) {
  const Json model = Json::Object{{"id", context.model_name},
                                  {"object", "model"},
                                  {"created", 0},
                                  {"owned_by", "snug"},
                                  {"root", context.model_name},
                                  {"parent", Json()},
                                  {"max_model_len", context.service.model().context_tokens()}};
  return Json::Object{{"object", "list"}, {"data", Json::Array(1, model)}};
}

}  // namespace snug::server::openai
