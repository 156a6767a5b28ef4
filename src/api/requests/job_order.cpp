#include "api/requests/job_order.h"

#include <algorithm>

#include "api/requests/answer_reader.h"
#include "base/error.h"

namespace snug {
namespace {

std::vector<TokenId> end_tokens(Model& model, const Request& request) {
  std::vector<TokenId> tokens = request.stop_tokens;
  if (request.ignore_eos) return tokens;
  PromptEncoder& encoder = model.encoder();
  std::ranges::copy(model.defaults().eos_tokens(), std::back_inserter(tokens));
  // A chat template ends each turn with the tokenizer's own token, which some configs leave out.
  if (std::holds_alternative<Messages>(request.prompt) && encoder.tokenizer().eos_token())
    tokens.push_back(*encoder.tokenizer().eos_token());
  std::ranges::copy(encoder.format_for(request.prompt).end_tokens, std::back_inserter(tokens));
  return tokens;
}

}  // namespace

JobOrder make_order(Model& model, const Request& request, std::vector<TokenId> prompt) {
  const auto check = [&](TokenId token, std::string_view where) {
    const uint32_t size = model.description().vocabulary_size;
    if (token >= size)
      refuse("{} holds the token id {}, but the vocabulary has {} entries.", where, token, size);
  };
  if (prompt.empty()) refuse("the prompt is empty.");
  check(std::ranges::max(prompt), "the prompt");
  for (const TokenId token : request.stop_tokens) check(token, "stop_token_ids");
  for (const TokenBias& bias : request.biases) check(bias.token, "logit_bias");
  const bool has_encoder = model.description().has_encoder();
  if (has_encoder && request.scores_prompt)
    refuse("this model's encoder gives no log-probabilities for a prompt. Ask only for the answer's.");

  const auto room = static_cast<uint32_t>(model.context_tokens() - prompt.size());
  JobOrder order{.prompt = std::move(prompt),
                 .most_new_tokens = request.max_new_tokens.value_or(std::min(room, model.usual_new_tokens())),
                 .least_new_tokens = request.min_new_tokens,
                 .sampling = model.defaults().resolve(request.sampling),
                 .penalties = request.penalties,
                 .biases = request.biases,
                 .end_tokens = end_tokens(model, request),
                 .top_count = std::min(request.top_logprobs, model.description().vocabulary_size),
                 .scores_prompt = request.scores_prompt};
  SNUG_CHECK(order.prompt.size() + order.most_new_tokens <= model.context_tokens());
  if (has_encoder) order.decoder_start = model.defaults().decoder_start_token();
  if (request.stops.empty()) return order;
  const Markers& markers = model.encoder().format_for(request.prompt).markers;
  order.completes_stop = [&markers, stream = TextStream(model.encoder().tokenizer(), text_context(order)),
                          filter = StopFilter(markers.with_marked(request.stops))](TokenId token) mutable {
    filter.push(markers.push(stream, token));
    return filter.stopped();
  };
  return order;
}

}  // namespace snug
