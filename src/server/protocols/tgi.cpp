// Text Generation Inference, as of version 3.3.

#include <algorithm>

#include "base/error.h"
#include "graph/pooling.h"
#include "server/protocols/common_fields.h"
#include "server/protocols/json_pieces.h"
#include "server/protocols/known_fields.h"
#include "server/protocols/protocols.h"
#include "server/protocols/request_images.h"
#include "server/protocols/schemas.h"
#include "text/unicode/unicode.h"

namespace snug::server::tgi {
namespace {

struct Shape {
  bool streams = false;
  bool in_list = false;
  bool has_prompt = false;
  bool has_details = false;
  size_t characters = 0;
};

// As in TGI, the model's generation_config.json has no say in these.
SamplingOptions read_sampling(const Fields& parameters, bool samples_anyway) {
  const double temperature = parameters.number("temperature", kPositive).value_or(1);
  const bool samples = parameters.flag("do_sample").value_or(samples_anyway) || temperature != 1 ||
                       parameters.has_any({"top_k", "top_p"}) ||
                       parameters.number("typical_p", kPositive).value_or(1) < 1;
  return {.temperature = samples ? temperature : 0,
          .top_k = parameters.count("top_k", 1).value_or(0),
          .top_p = parameters.number("top_p", {0, 1, true, true}).value_or(1),
          .min_p = 0,
          .repetition_penalty = parameters.number("repetition_penalty", kPositive).value_or(1),
          .seed = parameters.seed()};
}

Json token_json(const Work& work, Choice choice, std::optional<std::string_view> text = std::nullopt) {
  const bool is_special = work.tokenizer().is_special(choice.token);
  return Json::Object{
      {"id", choice.token},
      {"text", text && !is_special ? std::string(*text) : work.tokenizer().bytes_of(choice.token)},
      {"logprob", choice.logprob},
      {"special", is_special}};
}

Json top_json(const Work& work, const Job& job, size_t position) {
  Json::Array tokens;
  for (const Choice choice : job.top_at(position)) tokens.push_back(token_json(work, choice));
  return tokens;
}

Json::Object summary_of(const Job& job) {
  const Job::Progress progress = job.progress();
  const Sampling& sampling = job.order().sampling;
  return {{"finish_reason", progress.new_tokens == job.order().most_new_tokens ? "length"
                            : progress.ending == Ending::eos                   ? "eos_token"
                                                                               : "stop_sequence"},
          {"generated_tokens", progress.new_tokens},
          {"seed", sampling.temperature == 0 ? Json() : Json(sampling.seed)}};
}

std::string compute_headers(const Work& work, const Shape& shape) {
  return fmt::format("x-compute-type: {}\r\nx-compute-characters: {}\r\n",
                     work.context().service.model().plan().models[0].gpu.is_used() ? "gpu" : "cpu",
                     shape.characters);
}

std::string timing_headers(const Job& job) {
  const uint32_t count = job.progress().new_tokens;
  const double total = 1000 * job.ended_seconds;
  const double queued = 1000 * job.started_seconds;
  return fmt::format(
      "x-compute-time: {:.3f}\r\nx-total-time: {:.0f}\r\nx-validation-time: 0\r\nx-queue-time: {:.0f}\r\n"
      "x-inference-time: {:.0f}\r\nx-time-per-token: {:.0f}\r\nx-prompt-tokens: {}\r\nx-generated-tokens: "
      "{}\r\n",
      job.ended_seconds, total, queued, total - queued, (total - queued) / count, job.order().prompt.size(),
      count);
}

Reply write_generated_text(std::string& out, const Work& work, size_t index, bool has_prompt) {
  out += "\"generated_text\": \"";
  if (has_prompt) co_yield write_prompt_text(out, work, index);
  co_yield write_answer_text(out, work, index, true);
  out += '"';
}

// Leaves the object open.
Reply write_details(std::string& out, const Work& work, size_t index) {
  const Job& job = work.job(index);
  const size_t start = job.answer_start();
  const size_t end = start + job.progress().new_tokens;
  out += opened(summary_of(job)) + ", \"prefill\": ";
  const auto prefill_token = [&](size_t position) -> Json {
    const TokenId token = job.tokens_before(position + 1).back();
    return Json::Object{{"id", token},
                        {"text", work.tokenizer().bytes_of(token)},
                        {"logprob", position == 0 ? Json() : Json(job.choice_at(position).logprob)}};
  };
  const size_t prefill_end = job.order().scores_prompt ? start : 0;
  co_yield write_list(out, 0, prefill_end, prefill_token);

  AnswerReader reader = work.reader(index, true);
  const auto new_token = [&](size_t /*position*/) {
    const AnswerReader::Piece piece = *reader.next();
    return token_json(work, piece.choice, piece.text);
  };
  out += ", \"tokens\": ";
  co_yield write_list(out, start, end, new_token);
  if (job.order().top_count == 0) co_return;
  const auto top = [&](size_t position) { return top_json(work, job, position); };
  out += ", \"top_tokens\": ";
  co_yield write_list(out, start, end, top);
}

size_t best_of(const Work& work) {
  std::vector<double> means;
  for (size_t index = 0; index < work.size(); ++index) {
    const Job& job = work.job(index);
    const uint32_t count = job.progress().new_tokens;
    double sum = 0;
    for (size_t i = 0; i < count; ++i) sum += job.choice_at(job.answer_start() + i).logprob;
    means.push_back(sum / count);
  }
  return static_cast<size_t>(std::ranges::max_element(means) - means.begin());
}

Reply write_whole(Exchange& exchange, std::unique_ptr<Work> work, Shape shape) {
  co_yield work->until_ended();
  const size_t best = best_of(*work);
  exchange.begin_json(compute_headers(*work, shape) + timing_headers(work->job(best)));
  std::string& out = exchange.output;
  out += shape.in_list ? "[{" : "{";
  co_yield write_generated_text(out, *work, best, shape.has_prompt);
  if (shape.has_details) {
    out += ", \"details\": ";
    co_yield write_details(out, *work, best);
    const char* separator = ", \"best_of_sequences\": [";
    for (size_t index = 0; index < work->size(); ++index) {
      if (index == best) continue;
      out += std::exchange(separator, ", ");
      co_yield write_details(out, *work, index);
      out += ", ";
      co_yield write_generated_text(out, *work, index, shape.has_prompt);
      out += '}';
    }
    out += work->size() > 1 ? "]}" : "}";
  }
  out += shape.in_list ? "}]" : "}";
}

std::string open_event(const Work& work, const Shape& shape, const AnswerReader::Piece& piece) {
  const Job& job = work.job(0);
  Json::Object event = {{"index", piece.position - job.answer_start() + 1},
                        {"token", token_json(work, piece.choice, piece.text)}};
  if (job.order().top_count > 0) event.emplace_back("top_tokens", top_json(work, job, piece.position));
  Json details;
  if (piece.ending != Ending::none && shape.has_details) {
    Json::Object members = summary_of(job);
    members.emplace_back("input_length", job.order().prompt.size());
    details = std::move(members);
  }
  event.emplace_back("details", std::move(details));
  return "data: " + opened(std::move(event)) + ", ";
}

Reply write_events(Exchange& exchange, std::unique_ptr<Work> work, Shape shape) {
  exchange.begin_events(compute_headers(*work, shape));
  AnswerReader reader = work->reader(0, true);
  while (!reader.is_done()) {
    const std::optional<AnswerReader::Piece> piece = reader.next();
    if (!piece) {
      co_yield Reply::Pause::for_engine;
      continue;
    }
    exchange.output += open_event(*work, shape, *piece);
    if (piece->ending == Ending::none) {
      exchange.output += "\"generated_text\": null";
    } else {
      co_yield write_generated_text(exchange.output, *work, 0, shape.has_prompt);
    }
    exchange.output += "}\n\n";
    co_yield Reply::Pause::for_client;
  }
  work->throw_if_failed();
}

Reply start(const Context& context, Exchange& exchange, const Fields& body, Shape shape) {
  const Settings& settings = context.settings;
  const Fields parameters(body["parameters"], "parameters");
  reject_unimplemented(body, {"parameters stream add_special_tokens", kSaltNames});
  reject_unimplemented(parameters,
                       {"max_new_tokens do_sample temperature top_k top_p seed repetition_penalty "
                        "frequency_penalty stop stop_sequences truncate grammar best_of top_n_tokens "
                        "return_full_text details decoder_input_details adapter_id",
                        AnswerForm::kNames, common_names()});
  size_t values_left = body.values_left_of(context.limits.json_values);
  const bool has_encoder = context.service.model().description().has_encoder();
  const bool wants_prefill = parameters.flag("decoder_input_details").value_or(false);
  Request request{
      .prompt =
          read_markdown_images(context, inputs_of(body), body.flag("add_special_tokens").value_or(true)),
      .max_new_tokens = parameters.count("max_new_tokens", 1),
      .sampling = read_sampling(parameters, !body.has("parameters")),
      .stops = parameters.stops(parameters.spelling({"stop", "stop_sequences"}), settings.most_stops),
      .ends_at_tokenizers_eos = true,
      .penalties = {0, parameters.number("frequency_penalty", kPenalty).value_or(0), true},
      .top_logprobs = parameters.count("top_n_tokens", 0, settings.most_top_tokens).value_or(0),
      .scores_prompt = wants_prefill && !has_encoder,
      .grammar = AnswerForm(parameters, "grammar", values_left).compile_for_text()};
  read_common(context, parameters, request);
  read_salt(body, request);
  const uint32_t count = parameters.count("best_of", 1, settings.most_best_of).value_or(1);
  if (count > 1 && (request.sampling.temperature == 0 || request.sampling.seed || shape.streams))
    reject_field("best_of", "above 1 needs sampling, no seed and no streaming");
  settle_beams(parameters, count, request);
  if (wants_prefill && shape.streams)
    reject_field("decoder_input_details", "is not supported when streaming tokens");
  shape.has_prompt = parameters.flag("return_full_text").value_or(shape.has_prompt && !has_encoder);
  shape.has_details = parameters.flag("details").value_or(false) || wants_prefill;
  shape.characters = count_characters(inputs_of(body));

  auto work = std::make_unique<Work>(context, exchange.dialect);
  work->add(std::move(request), count, shape.has_prompt, {.most_tokens = parameters.count("truncate", 1)});
  work->submit();
  return (shape.streams ? write_events : write_whole)(exchange, std::move(work), shape);
}

const char* task_of(const ModelDescription& model) {
  if (model.pooling) return model.pooling->is_classifier() ? "text-classification" : "feature-extraction";
  return model.has_encoder() ? "text2text-generation" : "text-generation";
}

}  // namespace

const std::string& inputs_of(const Fields& body) {
  if (!body["inputs"].is_string()) reject_field("inputs", "must be a string");
  if (body["inputs"].string().empty()) reject_field("inputs", "cannot be empty");
  return body["inputs"].string();
}

Reply generate(const Context& context, Exchange& exchange, const Fields& body) {
  body.reject_unless("stream", {false});  // That is /generate_stream.
  return start(context, exchange, body, {});
}

Reply generate_stream(const Context& context, Exchange& exchange, const Fields& body) {
  return start(context, exchange, body, {.streams = true});
}

Reply generate_either(const Context& context, Exchange& exchange, const Fields& body) {
  return start(context, exchange, body,
               {.streams = body.flag("stream").value_or(false), .in_list = true, .has_prompt = true});
}

Json info(const Context& context, const char* version) {
  const Settings& settings = context.settings;
  const Model& model = context.service.model();
  const ModelPlan& plan = model.plan().models[0];
  const uint32_t total = model.context_tokens();
  return Json::Object{{"model_id", context.model_name},
                      {"model_sha", Json()},
                      {"model_dtype", std::string(model.description().main_encoding().name)},
                      {"model_device_type", plan.gpu.is_used() ? "gpu" : "cpu"},
                      {"model_pipeline_tag", task_of(model.description())},
                      {"max_concurrent_requests", model.concurrency() + settings.most_waiting},
                      {"max_best_of", settings.most_best_of},
                      {"max_stop_sequences", settings.most_stops},
                      {"max_input_tokens", std::min(total - 1, settings.most_input_tokens.value_or(total))},
                      {"max_total_tokens", total},
                      {"max_batch_total_tokens", round_up(*plan.workload.pool_tokens, kPageTokens)},
                      {"max_batch_size", model.concurrency()},
                      {"max_client_batch_size", kMostSequences},
                      {"validation_workers", 1},
                      {"router", "snug"},
                      {"version", version},
                      {"sha", Json()},
                      {"docker_label", Json()}};
}

}  // namespace snug::server::tgi
