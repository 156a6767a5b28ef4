#include "server/protocols/chat_work.h"

#include <random>

#include "base/error.h"
#include "chat/final_message.h"
#include "server/protocols/chat_request.h"
#include "server/protocols/common_fields.h"
#include "server/protocols/full_context.h"
#include "server/protocols/openai_request.h"
#include "server/protocols/schemas.h"

namespace snug::server {
namespace {

Request read_chat_request(const Context& context, const Fields& body) {
  Request request = openai::read_request(context, body,
                                         "tools tool_choice top_logprobs reasoning_effort include_reasoning "
                                         "add_generation_prompt continue_final_message");
  const bool has_logprobs = body.flag("logprobs").value_or(false);
  request.top_logprobs = body.count("top_logprobs", 0, kMostTopLogprobs).value_or(0);
  if (request.top_logprobs > 0 && !has_logprobs) reject_field("top_logprobs", "needs `logprobs` to be true");
  if (!request.shown_tokens.empty() && !has_logprobs)
    reject_field("logprob_token_ids", "needs `logprobs` to be true");
  request.max_new_tokens = body.count(openai::length_field(body), 1);
  return request;
}

Thought thought_at_start(const Context& context, const Messages& messages, std::span<const TokenId> prompt) {
  const Thought usual = context.format().thought_after(prompt, context.tokenizer());
  return messages.continues_final_message ? thought_in_final_message(context.format(), messages.list, usual)
                                          : usual;
}

// Agents allow answers that are longer than a small context, so these get the room that there is. A prompt
// that is too long gets the words and the code at which agents shorten their history.
void fit_for_agents(const Context& context, size_t prompt_tokens, Request& request, Work::Fit& fit) {
  if (fit.leaves_room) return;
  const uint32_t context_tokens = full_context_tokens(context);
  if (!fit.most_tokens && prompt_tokens >= context_tokens) {
    throw Rejection{
        Rejection::Kind::invalid,
        fmt::format("prompt is too long: {} tokens > {} maximum. Shorten it, or start the server with a "
                    "larger --context.",
                    prompt_tokens, context_tokens - 1),
        "input", "context_length_exceeded"};
  }
  const std::optional<uint32_t> wanted = std::exchange(request.max_new_tokens, std::nullopt);
  if (!wanted) return;
  fit.adjust = [=](uint32_t given, Request& fitted) {
    fitted.max_new_tokens = std::min(*wanted, context_tokens - given);
  };
}

}  // namespace

ChatWork prepare_chat(const Context& context, Dialect dialect, const Fields& body, size_t values_left,
                      size_t parsers) {
  Request request = read_chat_request(context, body);
  ChatWork chat{.id_seed = uint64_t{std::random_device()()} << 32 | std::random_device()(),
                .keeps_stop = openai::keeps_stop(body),
                .shows_reasoning = body.flag("include_reasoning").value_or(true)};
  const uint32_t count = openai::read_answer_count(body);
  const AnswerForm form(body, "response_format", values_left);
  AnswerDemands demands = read_tool_demands(context, body);
  form.add_to(demands);
  request.prompt = read_chat_prompt(context, body, !demands.functions.empty(), values_left);
  std::vector<TokenId> prompt = encode(context, request.prompt);

  const Thought thought = thought_at_start(context, std::get<Messages>(request.prompt), prompt);
  chat.plan = std::make_unique<AnswerPlan>(plan_answer(context.format(), thought, demands));
  request.grammar = form.compile(*chat.plan, demands);
  if (request.grammar && context.format().has_channels() && thought == Thought::impossible) {
    reject_field("continue_final_message",
                 "cannot be used with a schema or enforced calls for this model, which "
                 "begins those with a new message");
  }
  Work::Fit fit = openai::read_fit(body);
  if (dialect == Dialect::responses || dialect == Dialect::anthropic)
    fit_for_agents(context, prompt.size(), request, fit);
  settle_beams(body, count, request);
  chat.work = std::make_unique<Work>(context, dialect);
  // Answers that are not streamed are written one after another.
  chat.work->charge(parsing_bytes(*chat.plan, parsers * (body.flag("stream").value_or(false) ? count : 1)));
  chat.work->add(std::move(request), std::move(prompt), count, false, fit);
  return chat;
}

}  // namespace snug::server
