#include "server/protocols/openai_request.h"

#include <cmath>

#include "base/error.h"
#include "base/string_util.h"
#include "server/protocols/common_fields.h"
#include "server/protocols/known_fields.h"
#include "server/protocols/schemas.h"

namespace snug::server::openai {
namespace {

constexpr std::string_view kNames =
    "stream n n_cmpl best_of use_beam_search max_tokens max_completion_tokens max_new_tokens n_predict "
    "min_tokens do_sample temperature top_k top_p min_p seed repetition_penalty repeat_penalty "
    "presence_penalty frequency_penalty logit_bias bad_words allowed_token_ids stop stop_token_ids "
    "ignore_eos include_stop_str_in_output no_stop_trim truncate_prompt_tokens truncation_side "
    "response_format thinking_token_budget thinking_budget_tokens reasoning_budget_tokens logprobs "
    "logprob_token_ids return_token_ids return_tokens_as_token_ids";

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

// As in vLLM, each word is also banned with a space before it, unless that makes it longer.
void add_bad_words(const Context& context, const Fields& body, Phrases& phrases) {
  constexpr size_t kMostBadWords = 1024;
  for (const std::string& word : body.stops("bad_words", kMostBadWords)) {
    const std::string bare = word.substr(std::min(word.size(), word.find_first_not_of(" \t\r\n")));
    const std::vector<TokenId> plain = context.tokenizer().encode(bare, false);
    const std::vector<TokenId> spaced = context.tokenizer().encode(" " + bare, false);
    if (plain.empty()) reject_field("bad_words", "must hold words that are not empty");
    phrases.add(plain);
    if (!spaced.empty() && spaced.size() <= plain.size()) phrases.add(spaced);
  }
  check_tokens(phrases.all_tokens(), "bad_words",
               context.service.model().description().vocabulary_of(context.lora));
}

// llama.cpp's, which takes the place of the checkpoint's repetition penalty.
void read_repeat_penalty(const Fields& body, Request& request, TokenRules& rules) {
  constexpr uint32_t kUsualLastTokens = 64;
  const std::optional<double> penalty = body.number("repeat_penalty", kPositive);
  const uint32_t last_tokens = body.count_or("repeat_last_n", 0, UINT32_MAX).value_or(kUsualLastTokens);
  // There it would narrow these too.
  if (request.penalties.presence != 0 || request.penalties.frequency != 0)
    body.reject_unless("repeat_last_n", {-1});
  // Some clients send both, for whichever server listens.
  if (!penalty || request.sampling.repetition_penalty) return;
  request.sampling.repetition_penalty = last_tokens == UINT32_MAX ? *penalty : 1;
  if (last_tokens == UINT32_MAX) return;
  rules.repeat_penalty = *penalty;
  rules.repeat_last_n = last_tokens;
}

void read_own_rules(const Context& context, const Fields& body, Request& request) {
  if (!body.has_any({"bad_words", "allowed_token_ids", "repeat_penalty", "repeat_last_n"})) return;
  TokenRules rules = *request.generation->rules;
  add_bad_words(context, body, rules.bad_words);
  rules.allowed_tokens = body.token_ids("allowed_token_ids");
  check_tokens(rules.allowed_tokens, "allowed_token_ids",
               context.service.model().description().vocabulary_of(context.lora));
  read_repeat_penalty(body, request, rules);
  request.generation->rules = std::make_shared<TokenRules>(std::move(rules));
}

}  // namespace

Request read_request(const Context& context, const Fields& body, std::string_view own) {
  reject_unimplemented(body, {own, kNames, AnswerForm::kNames, common_names()});
  if (body.has("model") && !body["model"].is_string()) reject_field("model", "must be a string");
  Request request{.sampling = {.temperature = body.number("temperature", {0}),
                               .top_k = body.count_or("top_k", 0, 0),
                               .top_p = body.number("top_p", {0, 1, true}),
                               .min_p = body.number("min_p", {0, 1}),
                               .repetition_penalty = body.number("repetition_penalty", kPositive),
                               .seed = body.seed(),
                               .samples = true},
                  .stops = body.stops("stop", kMostStops),
                  .ignore_eos = body.flag("ignore_eos").value_or(false),
                  .ends_at_tokenizers_eos = true,
                  .stop_tokens = body.token_ids("stop_token_ids", kMostStops),
                  .penalties = {body.number("presence_penalty", kPenalty).value_or(0),
                                body.number("frequency_penalty", kPenalty).value_or(0)},
                  .biases = read_biases(body),
                  .shown_tokens = body.token_ids("logprob_token_ids", kMostShownTokens)};
  check_tokens(request.shown_tokens, "logprob_token_ids",
               context.service.model().description().vocabulary_of(context.lora));
  if (!body.flag("do_sample").value_or(true)) request.sampling.temperature = 0;
  const std::optional<uint32_t> budget = body.count_or(
      body.spelling({"thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_tokens"}), 0,
      UINT32_MAX);
  if (budget != UINT32_MAX) request.most_thought_tokens = budget;
  read_common(context, body, request);
  request.stopless_tokens = body.count("min_tokens", 0).value_or(0);
  // Many clients always send 0.
  if (request.stopless_tokens > 0) request.generation->min_new_tokens = request.stopless_tokens;
  read_own_rules(context, body, request);
  return request;
}

std::string_view length_field(const Fields& body) {
  const bool has_prediction_limit =
      body.count_or("n_predict", 0, UINT32_MAX).value_or(UINT32_MAX) != UINT32_MAX;
  return has_prediction_limit ? "n_predict"
                              : body.spelling({"max_completion_tokens", "max_tokens", "max_new_tokens"});
}

bool keeps_stop(const Fields& body) {
  return body.flag("include_stop_str_in_output").value_or(false) || body.flag("no_stop_trim").value_or(false);
}

uint32_t read_answer_count(const Fields& body) {
  const uint32_t count = body.count(body.spelling({"n", "n_cmpl"}), 1, kMostSequences).value_or(1);
  body.reject_unless("best_of", {count});
  return count;
}

Work::Fit read_fit(const Fields& body) {
  const std::optional<uint32_t> most_tokens = body.count_or("truncate_prompt_tokens", 1, UINT32_MAX);
  const std::string side = body.has("truncation_side") ? body["truncation_side"].dump() : R"("left")";
  if (side != R"("left")" && side != R"("right")") reject_field("truncation_side", "must be left or right");
  return {
      .most_tokens = most_tokens, .leaves_room = most_tokens == UINT32_MAX, .cuts_end = side == R"("right")"};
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

}  // namespace snug::server::openai
