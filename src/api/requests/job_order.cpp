#include "api/requests/job_order.h"

#include <algorithm>

#include "api/requests/answer_reader.h"
#include "api/requests/prompt_images.h"
#include "base/error.h"
#include "text/stop_finder.h"

namespace snug {
namespace {

std::vector<TokenId> end_tokens(Model& model, const Request& request) {
  std::vector<TokenId> tokens = request.stop_tokens;
  if (!request.ignore_eos) {
    PromptEncoder& encoder = model.encoder(request.adapter);
    std::ranges::copy(model.defaults().eos_tokens(), std::back_inserter(tokens));
    // Chat templates and many fine-tunes end with the tokenizer's own token, which their configs leave out.
    if ((request.ends_at_tokenizers_eos || std::holds_alternative<Messages>(request.prompt)) &&
        encoder.tokenizer().eos_token())
      tokens.push_back(*encoder.tokenizer().eos_token());
    std::ranges::copy(encoder.format_for(request.prompt).end_tokens, std::back_inserter(tokens));
  }
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  return tokens;
}

void add_stops(Model& model, const Request& request, const GenerationSettings& settings, JobOrder& order) {
  if (request.stops.empty() && settings.stop_strings.empty()) return;
  const Tokenizer& tokenizer = model.encoder(request.adapter).tokenizer();
  const bool has_beams = order.beams.count > 1;
  // A stream of text cannot follow beams, and has no special tokens.
  std::vector<std::string> spelt = request.stops;
  std::erase_if(spelt, [&](const std::string& stop) {
    const std::optional<TokenId> token = Markers::find_token(tokenizer, stop);
    return !has_beams && !(token && tokenizer.is_special(*token));
  });
  const size_t skipped = request.stopless_tokens;
  order.ends_with_stop = [skipped, in_answer = StopFinder(tokenizer, std::move(spelt)),
                          anywhere = StopFinder(tokenizer, settings.stop_strings)](
                             std::span<const TokenId> tokens, size_t answer_start) {
    const size_t first = answer_start + skipped;
    return (tokens.size() > first && in_answer.ends_in_last(tokens.subspan(first))) ||
           anywhere.ends_in_last(tokens);
  };
  if (has_beams || request.stops.empty()) return;
  const Markers& markers = model.encoder(request.adapter).format_for(request.prompt).markers;
  order.completes_stop = [&markers, skipped, count = size_t{0},
                          stream = TextStream(tokenizer, text_context(order)),
                          filter = StopFilter(markers.with_marked(request.stops))](TokenId token) mutable {
    const std::string text = markers.push(stream, token);
    if (++count > skipped) filter.push(text);
    return filter.stopped();
  };
}

}  // namespace

JobOrder make_order(Model& model, const Request& request, std::vector<TokenId> prompt) {
  const auto check = [&](TokenId token, std::string_view where) {
    const uint32_t size = model.description().vocabulary_of(request.adapter);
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
  const InputImages& images = images_of(request.prompt);
  if (!images.empty() && request.scores_prompt)
    refuse("a prompt with images gets no log-probabilities. Ask only for the answer's.");

  const auto room = static_cast<uint32_t>(model.context_tokens() - prompt.size());
  const GenerationSettings& settings = request.generation ? *request.generation : model.defaults().settings();
  const uint32_t lead_tokens = has_encoder ? 1 : static_cast<uint32_t>(prompt.size());
  JobOrder order{
      .prompt = std::move(prompt),
      .most_new_tokens = request.max_new_tokens.value_or(std::min(room, model.usual_new_tokens())),
      .least_new_tokens =
          settings.min_new_tokens.value_or(settings.min_length - std::min(settings.min_length, lead_tokens)),
      .sampling = model.defaults().resolve(request.sampling),
      .penalties = request.penalties,
      .biases = request.biases,
      .end_tokens = end_tokens(model, request),
      .top_count = std::min(request.top_logprobs, model.description().vocabulary_of(request.adapter)),
      .scores_prompt = request.scores_prompt,
      .shown_tokens = request.shown_tokens,
      .stopless_tokens = request.stopless_tokens,
      .beams = settings.beams,
      .cache_salt = request.cache_salt};
  SNUG_CHECK(order.prompt.size() + order.most_new_tokens <= model.context_tokens());
  order.images = place_images(images, order.prompt);
  order.adapter = request.adapter;
  if (has_encoder) order.decoder_start = model.defaults().decoder_start_token();
  if (!order.shown_tokens.empty()) order.top_count = static_cast<uint32_t>(order.shown_tokens.size());
  const TokenRules& rules = *settings.rules;
  // Without them a GPU can choose the tokens itself.
  if (rules.changes_logits() || (rules.truncates() && order.sampling.temperature != 0) ||
      order.beams.count > 1)
    order.rules = settings.rules;
  add_stops(model, request, settings, order);
  return order;
}

Jobs make_jobs(JobOrder order, uint32_t answers, const std::shared_ptr<void>& reservation) {
  if (order.beams.count > 1) order.beams.results = answers;
  Jobs jobs;
  for (; jobs.size() < std::max(answers, order.beams.count); ++order.sampling.seed)
    jobs.push_back(std::make_shared<Job>(order, reservation));
  return jobs;
}

}  // namespace snug
