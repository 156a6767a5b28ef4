#include "server/protocols/pooling_tasks.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "graph/pooling.h"
#include "server/protocols/pooling.h"

namespace snug::server::pooling {
namespace {

constexpr Task kTasks[] = {{"feature-extraction", false, feature_extraction},
                           {"sentence-embeddings", false, sentence_embeddings},
                           {"sentence-similarity", false, sentence_similarity},
                           {"text-classification", true, text_classification},
                           {"sentiment-analysis", true, text_classification},
                           {"sentence-ranking", true, sentence_ranking},
                           {"text-ranking", true, sentence_ranking}};

}  // namespace

const Task* find_task(std::string_view name) {
  const Task* const found = std::ranges::find(kTasks, name, &Task::name);
  return found == std::end(kTasks) ? nullptr : found;
}

void check_task(const Settings& settings, const ModelDescription& model) {
  const Task* const task = find_task(settings.task);
  if (task == nullptr || (task->gives_scores ? settings.model.reranker : settings.model.embedder)) return;
  if (model.pooling && model.pooling->is_classifier() == task->gives_scores) return;
  refuse("HF_TASK is {}, but {} gives no {}. Name {}, or another task.", task->name, settings.model.model,
         task->gives_scores ? "scores" : "embeddings",
         task->gives_scores ? "a classifier or a cross-encoder" : "an embedder");
}

Reply as_tei_does(const Context& context, Exchange& exchange, const Fields& body) {
  if (body.has("query")) return tei::rerank(context, exchange, body);
  if (body["inputs"].is_object()) return tei::similarity(context, exchange, body);
  const bool classifies = context.service.model().description().pooling->is_classifier();
  return (classifies ? tei::predict : tei::embed)(context, exchange, body);
}

Fields task_parameters(const Fields& body, std::string_view known, std::string_view field) {
  const Fields parameters(body[field], field);
  if (!parameters.values().is_object()) return parameters;
  const std::vector<std::string_view> names = split(known, ' ');
  for (const auto& [name, value] : parameters.values().object()) {
    const bool is_idle = value.is_null() || name == "batch_size" || name == "padding";
    if (!is_idle && std::ranges::count(names, name) == 0)
      reject_field(name, "is not supported. Leave it out");
  }
  return parameters;
}

Json as_transformers_reads(const Fields& tokenizing) {
  const Json& how = tokenizing["truncation"];
  if (how.is_string()) tokenizing.reject_unless("truncation", {"longest_first", "do_not_truncate"});
  const bool cuts =
      how.is_string() ? how.string() == "longest_first" : tokenizing.flag("truncation").value_or(false);
  const std::optional<uint32_t> most_tokens = tokenizing.count("max_length", 1);
  return Json::Object{{"prompt", ""},
                      {"truncate", cuts},
                      {"truncate_prompt_tokens", cuts && most_tokens ? Json(*most_tokens) : Json()}};
}

Json as_tei_reads(const Fields& body) {
  body.reject_unless("truncation_direction", {"Right", "right"});
  body.reject_unless("parameters", {});
  return Json::Object{{"prompt_name", body["prompt_name"]}, {"truncate", body["truncate"]}};
}

}  // namespace snug::server::pooling
