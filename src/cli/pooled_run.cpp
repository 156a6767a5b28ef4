#include "cli/pooled_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "api/pooling/input_encoder.h"
#include "base/string_util.h"
#include "cli/reports.h"
#include "engine/pooling/pooler.h"

namespace snug::cli {
namespace {

using Results = std::vector<std::vector<float>>;

void check_command(const RunCommand& command, const Pooling& pooling) {
  const std::string& name = command.model.model;
  if (command.system || command.request.max_new_tokens || !command.request.stops.empty())
    refuse("{} generates no text. Leave out --system, --max-new-tokens and --stop.", name);
  if (command.documents.empty()) return;
  if (!pooling.is_classifier())
    refuse("--document: {} makes embeddings, and scores no pairs. Name a reranker, or leave the option out.",
           name);
  if (command.token_ids) refuse("--document needs the query as text. Leave out --token-ids.");
}

Results compute(Model& model, const std::shared_ptr<PoolingJob>& job) {
  Pooler pooler(model.engine().runner(), model.engine().device().kernels());
  pooler.add(job);
  Results results;
  while (pooler.step()) {
    if (job->failure() != nullptr) fail("{}", *job->failure());
    while (results.size() < job->finished()) {
      const std::span<const float> result = job->result(results.size());
      results.emplace_back(result.begin(), result.end());
    }
    job->release_before(results.size());
  }
  return results;
}

// A line for each name, best first. Returns the same as a list, whose names are under `key`.
Json rank(const std::vector<float>& scores, const std::vector<std::string>& names, const char* key,
          std::string& text) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t index) { return std::pair(-scores[index], index); });
  Json::Array list;
  for (const size_t index : order) {
    text += fmt::format("{:.6f}\t{}\n", scores[index], escape_controls(names[index]));
    list.emplace_back(Json::Object{{"index", index}, {key, names[index]}, {"score", scores[index]}});
  }
  return list;
}

// Adds the results to `text`, and returns them as JSON.
Json::Object present(const RunCommand& command, const Pooling& pooling, Results results, std::string& text) {
  if (!pooling.is_classifier()) {
    text = fmt::format("[{}]\n", fmt::join(results[0], ", "));
    return {{"embedding", json_list(results[0])}};
  }
  if (!command.documents.empty() && pooling.labels.size() == 1) {
    std::vector<float> scores;
    for (const std::vector<float>& result : results) scores.push_back(result[0]);
    squash(pooling.for_ranking, scores);
    return {{"ranking", rank(scores, command.documents, "document", text)}};
  }
  squash(pooling.for_classifying, results[0]);
  return {{"labels", rank(results[0], pooling.labels, "label", text)}};
}

}  // namespace

void run_pooling_model(const RunCommand& command, Model& model, Terminal& terminal) {
  const Pooling& pooling = *model.description().pooling;
  check_command(command, pooling);
  if (command.documents.size() > 1 && pooling.labels.size() > 1)
    refuse("--document: {} has {} labels, so it cannot rank. Give one document, to classify the pair.",
           command.model.model, pooling.labels.size());
  const std::string text = command.token_ids ? "" : argument_or_stdin(command.prompt);
  uint64_t text_bytes = text.size();
  for (const std::string& document : command.documents) text_bytes += document.size();

  const Stopwatch loading;
  std::vector<PoolingInput> inputs;
  size_t tokens = 0;
  model.load_for_pooling(text_bytes, std::max<size_t>(command.documents.size(), 1), [&] {
    InputEncoder encoder(model, {.prompt = command.raw ? std::optional<std::string>("") : std::nullopt,
                                 .prompt_name = command.prompt_name});
    for (const std::string& document : command.documents)
      inputs.push_back(encoder.encode_pair(text, document, fmt::format("document {}", inputs.size() + 1)));
    if (inputs.empty())
      inputs.push_back(command.token_ids ? encoder.take(*command.token_ids, "--token-ids")
                                         : encoder.encode(text, "the text"));
    size_t longest = 0;
    for (const PoolingInput& input : inputs) {
      longest = std::max(longest, input.tokens.size());
      tokens += input.tokens.size();
    }
    if (encoder.has_cut())
      terminal.warn(fmt::format("the model reads at most {} tokens, so longer text is cut.", longest));
    return static_cast<uint32_t>(longest);
  });
  const double load_seconds = loading.seconds();

  const Stopwatch working;
  const auto job = std::make_shared<PoolingJob>(std::move(inputs), pooling.width, false);
  std::string lines;
  Json::Object result = present(command, pooling, compute(model, job), lines);
  if (!terminal.wants_json) {
    Terminal::print(lines);
    terminal.note(fmt::format("done   {} tokens in {:.2f} s; peak RAM {}", tokens, working.seconds(),
                              format_byte_size(peak_resident_bytes())));
    return;
  }
  if (command.documents.size() <= 1) result.emplace_back("prompt_tokens", json_list(job->inputs()[0].tokens));
  result.emplace_back("seconds", Json::Object{{"load", load_seconds}, {"prefill", working.seconds()}});
  result.emplace_back("memory", memory_report(model));
  Terminal::print_json(std::move(result));
}

}  // namespace snug::cli
