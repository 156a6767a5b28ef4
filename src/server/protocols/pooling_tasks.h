#pragma once

#include "server/protocols/work.h"

// Which of pooling.h's routes is meant where one path serves every kind of model, and what those share.
namespace snug::server::pooling {

// A value of HF_TASK.
struct Task {
  std::string_view name;
  bool gives_scores;  // Or else embeddings.
  Reply (*preparer)(const Context&, Exchange&, const Fields&);
};

// Null if it is no task of an embedder or a classifier.
const Task* find_task(std::string_view name);
// Refuses a model that cannot do the server's task.
void check_task(const Settings& settings, const ModelDescription& model);

// For a server with no such task, whose first model pools: what TEI would do with that model.
Reply as_tei_does(const Context& context, Exchange& exchange, const Fields& body);

// What goes around a response's items, and between them.
struct Brackets {
  const char* open = "[";
  const char* between = ", ";
  const char* close = "]";
};

// A toolkit's `parameters`, of which only those that are `known` may be set.
Fields task_parameters(const Fields& body, std::string_view known, std::string_view field = "parameters");
// For a PoolingWork. transformers' pipelines put no prompt before a text, and cut it only when asked.
Json as_transformers_reads(const Fields& tokenizing);
// For a PoolingWork: TEI's fields for prompts and truncation.
Json as_tei_reads(const Fields& body);

}  // namespace snug::server::pooling
