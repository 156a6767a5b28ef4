// The payloads of the Hugging Face toolkits: the arguments and results of transformers' pipelines.

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "server/protocols/chat_request.h"
#include "server/protocols/common_fields.h"
#include "server/protocols/full_context.h"
#include "server/protocols/json_pieces.h"
#include "server/protocols/known_fields.h"
#include "server/protocols/protocols.h"
#include "server/protocols/request_images.h"
#include "server/protocols/schemas.h"
#include "text/space_cleaner.h"

namespace snug::server::toolkit {
namespace {

struct Shape {
  const char* key = "generated_text";
  bool has_prompt = false;
  bool nests = false;  // A list for each prompt.
  bool cleans_spaces = false;
};

// transformers refuses what it does not know, too.
void reject_unknown(const Fields& parameters) {
  static const std::string names =
      common_names() +
      " max_new_tokens max_length do_sample temperature top_k top_p min_p repetition_penalty "
      "num_return_sequences return_full_text truncation stop_sequence eos_token_id seed "
      "clean_up_tokenization_spaces";
  reject_unimplemented(parameters, {names});
  // These have just been found to do nothing, or never do.
  constexpr std::string_view kIdle =
      "penalty_alpha skip_special_tokens guidance_scale num_beam_groups diversity_penalty token_healing "
      "pad_token_id use_cache batch_size remove_invalid_values";
  const std::string all = fmt::format("{} {}", names, kIdle);
  const std::vector<std::string_view> known = split(all, ' ');
  if (!parameters.values().is_object()) return;
  for (const auto& [name, value] : parameters.values().object()) {
    if (!value.is_null() && std::ranges::count(known, name) == 0)
      reject_field(name, "is not supported. Leave it out");
  }
}

// The request's parameters, laid over the task's.
Json merge_parameters(const Context& context, const Fields& body) {
  const Fields given(body["parameters"], "parameters");
  reject_unknown(given);
  Json::Object merged;
  if (const Json& count = context.service.model().defaults().stated()["num_return_sequences"];
      count.is_number())
    merged.emplace_back("num_return_sequences", count);
  for (const Json* layer : {&context.task_settings, &given.values()}) {
    if (!layer->is_object()) continue;
    // Either length replaces both. Of other settings the later counts.
    if (Fields(*layer, "parameters").has_any({"max_length", "max_new_tokens"}))
      std::erase_if(merged, [](const auto& member) {
        return member.first == "max_length" || member.first == "max_new_tokens";
      });
    std::ranges::copy_if(layer->object(), std::back_inserter(merged),
                         [](const auto& member) { return !member.second.is_null(); });
  }
  return merged;
}

Request read_request(const Context& context, const Fields& body, const Fields& parameters) {
  const bool samples = parameters.flag("do_sample").value_or(context.service.model().defaults().samples());
  Request request{
      .max_new_tokens = parameters.count("max_new_tokens", 1),
      .sampling = {.temperature = parameters.number("temperature", samples ? kPositive : Interval{0}),
                   .top_k = parameters.count("top_k", 0),
                   .top_p = parameters.number("top_p", {0, 1}),
                   .min_p = parameters.number("min_p", {0, 1}),
                   .repetition_penalty = parameters.number("repetition_penalty", kPositive),
                   .seed = parameters.seed(),
                   .samples = samples},
      .stops = parameters.stops("stop_sequence", kMostStops),
      .stop_tokens = parameters.token_ids("eos_token_id", kMostStops)};
  if (!samples) request.sampling.temperature = 0;
  read_common(context, parameters, request);
  read_salt(body, request);
  request.ignore_eos = !request.stop_tokens.empty();
  return request;
}

uint32_t read_answer_count(const Fields& parameters, const Request& request) {
  const uint32_t count = parameters.count("num_return_sequences", 1, kMostSequences).value_or(1);
  if (count > 1 && !request.sampling.samples && request.generation->beams.count == 1)
    reject_field("num_return_sequences", "above 1 needs `do_sample` or `num_beams`");
  return count;
}

// The lengths count a decoder's prompt, or the one token that an encoder-decoder's answer starts from.
Work::Fit read_fit(const Context& context, const Fields& body, const Fields& parameters) {
  const std::optional<uint32_t> most_length = parameters.count("max_length", 2);
  const bool is_clients = !body["parameters"]["max_length"].is_null();
  const uint32_t context_tokens = full_context_tokens(context);
  const auto adjust = [=, &model = context.service.model()](uint32_t prompt_tokens, Request& fitted) {
    constexpr uint32_t kUsualTokens = 256;
    if (fitted.max_new_tokens) return;
    const uint32_t lead = model.description().has_encoder() ? 1 : prompt_tokens;
    if (is_clients && most_length <= lead)
      reject_field("max_length", "leaves no room after the prompt's " + std::to_string(lead) + " tokens");
    const uint32_t wanted = most_length > lead
                                ? *most_length - lead
                                : model.defaults().most_new_tokens(lead).value_or(kUsualTokens);
    fitted.max_new_tokens = std::min(context_tokens - prompt_tokens, wanted);
  };
  const bool truncates = parameters.flag("truncation").value_or(false);
  return {.leaves_room = truncates, .cuts_end = truncates, .adjust = adjust};
}

bool cleans_spaces(const Fields& parameters) {
  return parameters.flag("clean_up_tokenization_spaces").value_or(false);
}

Prompt read_prompt(const Context& context, const Fields& body) {
  if (!body.has("messages")) {
    if (!body["inputs"].is_string()) reject_field("inputs", "must be a string, unless `messages` is given");
    return RawText{body["inputs"].string(), body.flag("add_special_tokens").value_or(true),
                   read_image_list(context, body["images"])};
  }
  return read_chat(context, body, body.values_left_of(context.limits.json_values));
}

// An answer's text as a pipeline gives it.
class PipelineText {
 public:
  PipelineText(const Tokenizer& tokenizer, bool cleans_spaces)
      : tokenizer_(tokenizer), cleans_spaces_(cleans_spaces) {}

  std::string next(const AnswerReader::Piece& piece) {
    const TokenId token = piece.choice.token;
    std::string text(piece.text);
    // An ordinary token that was asked to end the answer stays in it.
    if (piece.ending == Ending::eos && !tokenizer_.is_special(token)) text += tokenizer_.bytes_of(token);
    return cleans_spaces_ ? cleaner_.push(text, piece.ending != Ending::none) : text;
  }

 private:
  const Tokenizer& tokenizer_;
  bool cleans_spaces_;
  SpaceCleaner cleaner_;
};

Reply write_events(Exchange& exchange, std::unique_ptr<Work> work, bool cleans_spaces) {
  exchange.begin_events();
  std::string& out = exchange.output;
  const JobOrder& order = work->job(0).order();
  const std::vector<TokenId> start(order.decoder_start ? 1 : 0, order.decoder_start.value_or(0));
  const std::vector<TokenId>& lead = order.decoder_start ? start : order.prompt;
  const auto token_at = [&](size_t index) { return Json(lead[index]); };
  out += "data: {\"lead_tokens\": ";
  co_yield write_list(out, 0, lead.size(), token_at);
  out += "}\n\n";
  for (size_t index = 0; index < work->size(); ++index) {
    AnswerReader reader = work->reader(index, true);
    PipelineText text(work->tokenizer(), cleans_spaces);
    while (!reader.is_done()) {
      if (std::optional<AnswerReader::Piece> piece = reader.next()) {
        // The token that ends it is no part of a schema's text.
        if (order.constraint && piece->ending == Ending::eos) piece->ending = Ending::stop;
        exchange.add_event(
            Json::Object{{"index", index}, {"token", piece->choice.token}, {"text", text.next(*piece)}});
        co_yield Reply::Pause::for_client;
      } else {
        co_yield Reply::Pause::for_engine;
      }
    }
    work->throw_if_failed();
  }
  out += "data: [DONE]\n\n";
}

Reply write_results(Exchange& exchange, std::unique_ptr<Work> work, Shape shape) {
  co_yield work->until_ended();
  exchange.begin_json();
  std::string& out = exchange.output;
  out += shape.nests ? "[[" : "[";
  for (size_t index = 0; index < work->size(); ++index) {
    if (index > 0) out += shape.nests && index % work->answers_each() == 0 ? "], [" : ", ";
    out += std::string("{\"") + shape.key + "\": \"";
    if (shape.has_prompt) co_yield write_prompt_text(out, *work, index);
    AnswerReader reader = work->reader(index, true);
    PipelineText text(work->tokenizer(), shape.cleans_spaces);
    while (const std::optional<AnswerReader::Piece> piece = reader.next()) {
      append_escaped(out, text.next(*piece));
      co_yield Reply::Pause::for_client;
    }
    out += "\"}";
  }
  out += shape.nests ? "]]" : "]";
}

}  // namespace

bool knows_task(std::string_view task) {
  return task == "text-generation" || task == "text2text-generation" || task == "summarization" ||
         task == "translation" || task.starts_with("translation_");
}

bool is_meant(const Context& context, const Fields& body) {
  if (body["inputs"].is_array()) return true;
  const Fields parameters(body["parameters"], "parameters");
  if (body["stream"].dump() == "true" ||
      parameters.has_any({"details", "stop", "truncate", "best_of", "decoder_input_details", "top_n_tokens",
                          "frequency_penalty", "watermark", "stop_sequences", "grammar", "adapter_id"}))
    return false;
  static const std::string names =
      GenerationSettings::names() + " max_length num_return_sequences truncation eos_token_id stop_sequence";
  return !context.settings.task.empty() || std::ranges::any_of(split(names, ' '), [&](std::string_view name) {
    return name != "typical_p" && parameters.has(name);  // TGI has that one too.
  });
}

Reply predict(const Context& context, Exchange& exchange, const Fields& body) {
  reject_unimplemented(body, {"parameters", kSaltNames});
  const Json merged = merge_parameters(context, body);
  const Fields parameters(merged, "parameters");
  Request request = read_request(context, body, parameters);
  const uint32_t count = read_answer_count(parameters, request);

  const std::string& task = context.settings.task;
  const Json& inputs = body["inputs"];
  const bool has_encoder = context.service.model().description().has_encoder();
  const Shape shape{task == "summarization"           ? "summary_text"
                    : task.starts_with("translation") ? "translation_text"
                                                      : "generated_text",
                    parameters.flag("return_full_text").value_or(true) && !has_encoder,
                    inputs.is_array() && (!has_encoder || count > 1), cleans_spaces(parameters)};
  const Work::Fit fit = read_fit(context, body, parameters);

  const Json& prefix = context.task_settings["prefix"];
  const std::span<const Json> items = inputs.is_array() ? std::span(inputs.array()) : std::span(&inputs, 1);
  if (items.empty()) reject_field("inputs", "cannot be empty");
  auto work = std::make_unique<Work>(context, exchange.dialect);
  for (const Json& item : items) {
    if (!item.is_string() || item.string().empty())
      reject_field("inputs", "must be a string that is not empty, or a list of them");
    request.prompt = RawText{(prefix.is_string() && has_encoder ? prefix.string() : "") + item.string()};
    work->add(request, count, shape.has_prompt, fit);
  }
  work->submit();
  return write_results(exchange, std::move(work), shape);
}

Reply stream(const Context& context, Exchange& exchange, const Fields& body) {
  reject_unimplemented(
      body, {"parameters stream add_special_tokens continue_final_message add_generation_prompt tools "
             "tool_choice reasoning_effort response_format images",
             kSaltNames, AnswerForm::kNames});
  const Json merged = merge_parameters(context, body);
  const Fields parameters(merged, "parameters");
  Request request = read_request(context, body, parameters);
  request.prompt = read_prompt(context, body);
  const uint32_t count = read_answer_count(parameters, request);
  size_t values_left = body.values_left_of(context.limits.json_values);
  request.grammar = AnswerForm(body, "response_format", values_left).compile_for_text();
  if (request.grammar) settle_beams(parameters, count, request);
  Work::Fit fit = read_fit(context, body, parameters);
  if (body.flag("keep_end").value_or(false))
    fit = {.leaves_room = true, .keeps_special_tokens = false, .adjust = fit.adjust};
  auto work = std::make_unique<Work>(context, exchange.dialect);
  work->add(std::move(request), count, false, fit);
  work->submit();
  return write_events(exchange, std::move(work), cleans_spaces(parameters));
}

}  // namespace snug::server::toolkit
