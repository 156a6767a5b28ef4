#include "server/protocols/chat_work.h"

#include <random>

#include "server/protocols/chat_request.h"
#include "server/protocols/common_fields.h"
#include "server/protocols/openai_request.h"
#include "server/protocols/schemas.h"

namespace snug::server {
namespace {

Request read_chat_request(const Context& context, const Fields& body) {
  Request request = openai::read_request(
      context, body,
      "tools tool_choice top_logprobs reasoning_effort include_reasoning add_generation_prompt");
  const bool has_logprobs = body.flag("logprobs").value_or(false);
  request.top_logprobs = body.count("top_logprobs", 0, kMostTopLogprobs).value_or(0);
  if (request.top_logprobs > 0 && !has_logprobs) reject_field("top_logprobs", "needs `logprobs` to be true");
  if (!request.shown_tokens.empty() && !has_logprobs)
    reject_field("logprob_token_ids", "needs `logprobs` to be true");
  request.max_new_tokens = body.count(openai::length_field(body), 1);
  return request;
}

}  // namespace

ChatWork prepare_chat(const Context& context, Dialect dialect, const Fields& body, size_t parsers) {
  Request request = read_chat_request(context, body);
  ChatWork chat{.id_seed = uint64_t{std::random_device()()} << 32 | std::random_device()(),
                .keeps_stop = openai::keeps_stop(body),
                .shows_reasoning = body.flag("include_reasoning").value_or(true)};
  const uint32_t count = openai::read_answer_count(body);
  size_t values_left = body.values_left_of(context.limits.json_values);
  const AnswerForm form(body, "response_format", values_left);
  AnswerDemands demands = read_tool_demands(context, body);
  form.add_to(demands);
  request.prompt = read_chat_prompt(context, body, !demands.functions.empty(), values_left);
  std::vector<TokenId> prompt = encode(context, request.prompt);

  const ChatFormat& format = context.service.format();
  const Thought thought = format.thought_after(prompt, context.service.tokenizer());
  chat.plan = std::make_unique<AnswerPlan>(plan_answer(format, thought, demands));
  request.grammar = form.compile(*chat.plan, demands);
  settle_beams(body, count, request);
  chat.work = std::make_unique<Work>(context, dialect);
  // Answers that are not streamed are written one after another.
  chat.work->charge(parsing_bytes(*chat.plan, parsers * (body.flag("stream").value_or(false) ? count : 1)));
  chat.work->add(std::move(request), std::move(prompt), count, false, openai::read_fit(body));
  return chat;
}

}  // namespace snug::server
