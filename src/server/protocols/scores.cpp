// Reranking, scoring pairs and classifying.

#include <algorithm>
#include <ctime>
#include <numeric>

#include "base/error.h"
#include "base/string_util.h"
#include "server/protocols/json_pieces.h"
#include "server/protocols/pooling.h"
#include "server/protocols/pooling_tasks.h"
#include "server/protocols/pooling_work.h"

namespace snug::server::pooling {
namespace {

using Squash = Pooling::Squash;

std::unique_ptr<PoolingWork> start(const Context& context, const Json& options, bool needs_one_label) {
  auto work =
      std::make_unique<PoolingWork>(context, Fields(options, "the body"), ServedModel::Kind::reranker);
  if (const size_t labels = work->pooling().labels.size(); needs_one_label && labels > 1)
    reject_field("model",
                 fmt::format("has {} labels, and so no one score to rank by. Use /classify", labels));
  return work;
}

Squash read_squash(const Fields& body, Squash usual) {
  return body.flag(body.spelling({"use_activation", "activation"})).value_or(true) ? usual : Squash::none;
}

// One thing stands for a list of it.
std::span<const Json> items_of(const Fields& body, std::string_view name) {
  const Json& value = body[name];
  if (value.is_null() || (value.is_array() && value.array().empty())) reject_field(name, "cannot be empty");
  return value.is_array() ? std::span(value.array()) : std::span(&value, 1);
}

const std::string& text_of(const Json& item, const std::string& name) {
  const Json& text = item.is_object() ? item["text"] : item;
  if (!text.is_string()) reject_field(name, "must be a string, or an object whose `text` is one");
  return text.string();
}

std::string head_of(const PoolingWork& work, std::string_view kind) {
  static std::atomic<uint32_t> count = 0;
  const int64_t now = std::time(nullptr);
  return opened({{"id", fmt::format("{}-{:x}{:08x}", kind, now, ++count)},
                 {"object", "list"},
                 {"created", now},
                 {"model", work.model_name()},
                 {"usage", work.usage()}});
}

// Gives an input's item, from its number and its scores.
using Item = std::function<Json(const Pooling&, size_t, std::span<const float>)>;

Reply write_items(Exchange& exchange, std::unique_ptr<PoolingWork> work, Squash how, std::string head,
                  Brackets brackets, Item item) {
  co_yield work->until_begun();
  exchange.begin_json();
  exchange.output += head + brackets.open;
  for (size_t index = 0; index < work->size(); ++index) {
    co_yield work->advance_to(index);
    squash(how, work->result(index));
    exchange.output +=
        (index > 0 ? brackets.between : "") + item(work->pooling(), index, work->result(index)).dump();
  }
  exchange.output += brackets.close;
}

Reply write_data(Exchange& exchange, std::unique_ptr<PoolingWork> work, const char* kind, Squash how,
                 Item item) {
  std::string head = head_of(*work, kind);
  return write_items(exchange, std::move(work), how, std::move(head), {R"(, "data": [)", ", ", "]}"},
                     std::move(item));
}

// The places of the highest.
std::vector<uint32_t> best_first(std::span<const float> scores, size_t most) {
  std::vector<uint32_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](uint32_t index) { return std::pair(-scores[index], index); });
  order.resize(std::min(order.size(), most));
  return order;
}

Json score_item(const Pooling& /*pooling*/, size_t index, std::span<const float> scores) {
  return Json::Object{{"index", index}, {"object", "score"}, {"score", scores[0]}};
}

Json class_item(const Pooling& pooling, size_t index, std::span<const float> scores) {
  return Json::Object{{"index", index},
                      {"label", pooling.labels[std::ranges::max_element(scores) - scores.begin()]},
                      {"probs", Json::Array(scores.begin(), scores.end())},
                      {"num_classes", scores.size()}};
}

struct Ranking {
  enum class Style { cohere, tei, toolkit };

  Style style;
  Squash how;
  bool returns_documents;
  size_t most = SIZE_MAX;
};

// `documents` is empty if they are not to be returned.
Reply write_ranking(Exchange& exchange, std::unique_ptr<PoolingWork> work, Ranking ranking,
                    std::vector<std::string> documents) {
  std::vector<float> scores(work->size());
  for (size_t index = 0; index < scores.size(); ++index) {
    co_yield work->advance_to(index);
    scores[index] = work->result(index)[0];
  }
  // By the logits, since the logistic function rounds high ones together.
  const std::vector<uint32_t> order = best_first(scores, ranking.most);
  squash(ranking.how, scores);

  exchange.begin_json();
  std::string& out = exchange.output;
  const bool is_coheres = ranking.style == Ranking::Style::cohere;
  const bool is_bare = ranking.style == Ranking::Style::tei;
  out += is_coheres ? head_of(*work, "rerank") + ", \"results\": [" : is_bare ? "[" : "{\"scores\": [";
  for (const uint32_t index : order) {
    out += fmt::format(R"({}{{"index": {}, "{}": {})", index != order[0] ? ", " : "", index,
                       is_coheres ? "relevance_score" : "score", Json(scores[index]).dump());
    if (!documents.empty()) {
      out += is_coheres ? R"(, "document": {"text": ")" : R"(, "text": ")";
      co_yield write_text(out, documents[index]);
      out += is_coheres ? "\"}" : "\"";
    }
    out += '}';
    co_yield Reply::Pause::for_client;
  }
  out += is_bare ? "]" : "]}";
}

// The texts in `field`, against the body's query.
Reply rank(Exchange& exchange, std::unique_ptr<PoolingWork> work, const Fields& body, std::string_view field,
           Ranking ranking) {
  const std::string& query = text_of(body["query"], "query");
  std::vector<std::string> documents;
  size_t index = 0;
  for (const Json& item : items_of(body, field)) {
    const std::string name = fmt::format("{}[{}]", field, index++);
    const std::string& text = text_of(item, name);
    work->add_pair(query, text, name);
    work->charge(3 * sizeof(uint32_t) +
                 (ranking.returns_documents ? text.size() + 3 * sizeof(std::string) : 0));
    if (ranking.returns_documents) documents.push_back(text);
  }
  work->submit();
  return write_ranking(exchange, std::move(work), ranking, std::move(documents));
}

// A string, or an object with a `text` and perhaps a `text_pair`.
void add_text_or_pair(const Json& item, const std::string& name, PoolingWork& work) {
  if (item["text_pair"].is_null()) return work.add_text(text_of(item, name), name);
  work.add_pair(text_of(item, name), text_of(item["text_pair"], name), name);
}

// One [text, text], or a list of them. Without `needs_pairs` a text may be alone. Returns whether it is a
// list.
bool add_listed_pairs(const Fields& body, std::string_view field, bool needs_pairs, PoolingWork& work) {
  const std::span<const Json> items = items_of(body, field);
  const bool is_list = items[0].is_array();
  for (size_t index = 0; index < (is_list ? items.size() : 1); ++index) {
    const std::string name = is_list ? fmt::format("{}[{}]", field, index) : std::string(field);
    const std::span<const Json> texts = !is_list                  ? items
                                        : items[index].is_array() ? std::span(items[index].array())
                                                                  : items.first(0);
    if (texts.size() == 2) {
      work.add_pair(text_of(texts[0], name), text_of(texts[1], name), name);
    } else if (texts.size() == 1 && !needs_pairs) {
      work.add_text(text_of(texts[0], name), name);
    } else {
      reject_field(name, needs_pairs ? "must be a pair of texts, or a list of pairs"
                                     : "must be a text, a pair of texts, or a list of lists of one or two");
    }
  }
  return is_list;
}

// So many of the best labels, or with no number the best by itself.
Reply give_labels(Exchange& exchange, std::unique_ptr<PoolingWork> work, Squash how, bool in_list,
                  std::optional<uint32_t> most) {
  constexpr uint64_t kLabelBytes = 512;  // As JSON values, and as text in a string that has just doubled.
  const std::vector<std::string>& labels = work->pooling().labels;
  const uint64_t longest_bytes = std::ranges::max(labels, {}, &std::string::size).size();
  work->charge(labels.size() * sizeof(uint32_t) +
               std::min<uint64_t>(labels.size(), most.value_or(1)) * (kLabelBytes + 16 * longest_bytes));
  work->submit();
  const auto best = [most](const Pooling& pooling, size_t /*index*/, std::span<const float> scores) {
    const std::vector<uint32_t> order = best_first(scores, most.value_or(1));
    Json::Array ranked;
    ranked.reserve(order.size());
    for (const uint32_t index : order)
      ranked.emplace_back(Json::Object{{"label", pooling.labels[index]}, {"score", scores[index]}});
    return most ? Json(std::move(ranked)) : ranked[0];
  };
  return write_items(exchange, std::move(work), how, "", in_list ? Brackets() : Brackets{"", "", ""}, best);
}

Squash read_function(const Fields& parameters, Squash usual) {
  const Json& given = parameters["function_to_apply"];
  if (given.is_null()) return usual;
  const std::string name = given.is_string() ? to_lower(given.string()) : "";
  if (name != "sigmoid" && name != "softmax" && name != "none")
    reject_field("function_to_apply", "must be 'sigmoid', 'softmax' or 'none'");
  return name == "sigmoid" ? Squash::logistic : name == "softmax" ? Squash::softmax : Squash::none;
}

}  // namespace

Reply rerank(const Context& context, Exchange& exchange, const Fields& body) {
  if (body.has("texts") && !body.has("documents")) return tei::rerank(context, exchange, body);
  std::unique_ptr<PoolingWork> work = start(context, body.values(), true);
  // vLLM's 0 means all.
  const uint32_t most = body.count(body.spelling({"top_n", "top_k"}), 0).value_or(0);
  const Ranking ranking{Ranking::Style::cohere, read_squash(body, work->pooling().for_ranking),
                        body.flag("return_documents").value_or(true), most > 0 ? most : SIZE_MAX};
  return rank(exchange, std::move(work), body, "documents", ranking);
}

Reply tei::rerank(const Context& context, Exchange& exchange, const Fields& body) {
  const Ranking ranking{Ranking::Style::tei,
                        body.flag("raw_scores").value_or(false) ? Squash::none : Squash::logistic,
                        body.flag("return_text").value_or(false)};
  return rank(exchange, start(context, as_tei_reads(body), true), body, "texts", ranking);
}

Reply tei::predict(const Context& context, Exchange& exchange, const Fields& body) {
  std::unique_ptr<PoolingWork> work = start(context, as_tei_reads(body), false);
  const Squash usual = work->pooling().labels.size() > 1 ? Squash::softmax : Squash::logistic;
  const Squash how = body.flag("raw_scores").value_or(false) ? Squash::none : usual;
  const bool is_list = add_listed_pairs(body, "inputs", false, *work);
  return give_labels(exchange, std::move(work), how, is_list, UINT32_MAX);
}

Reply text_classification(const Context& context, Exchange& exchange, const Fields& body) {
  const Fields parameters = task_parameters(body, "top_k function_to_apply truncation max_length");
  std::unique_ptr<PoolingWork> work = start(context, as_transformers_reads(parameters), false);
  const Squash how = read_function(parameters, work->pooling().for_classifying);
  std::optional<uint32_t> most;
  if (parameters.mentions("top_k")) most = parameters.count("top_k", 1).value_or(UINT32_MAX);
  const Json& inputs = body["inputs"];
  size_t index = 0;
  for (const Json& item : items_of(body, "inputs"))
    add_text_or_pair(item, inputs.is_array() ? fmt::format("inputs[{}]", index++) : "inputs", *work);
  return give_labels(exchange, std::move(work), how, inputs.is_array() || (inputs.is_string() && !most),
                     most);
}

Reply sentence_ranking(const Context& context, Exchange& exchange, const Fields& body) {
  task_parameters(body, "");
  std::unique_ptr<PoolingWork> work = start(context, Json(), true);
  const Squash how = work->pooling().for_ranking;
  // An object, or else the body itself, holds the pipeline's arguments by name.
  const bool is_plain = body.has("inputs") && !body["inputs"].is_object();
  const Fields given = body["inputs"].is_object() ? Fields(body["inputs"], "inputs") : body;
  if (!is_plain && !given.has("sentences")) {
    return rank(exchange, std::move(work), given, "texts",
                {Ranking::Style::toolkit, how, given.flag("return_documents").value_or(false)});
  }
  const Brackets brackets = add_listed_pairs(given, is_plain ? "inputs" : "sentences", true, *work)
                                ? Brackets{R"({"scores": [)", ", ", "]}"}
                                : Brackets{R"({"scores": )", "", "}"};
  work->submit();
  return write_items(exchange, std::move(work), how, "", brackets,
                     [](const Pooling& /*pooling*/, size_t /*index*/, std::span<const float> scores) {
                       return Json(scores[0]);
                     });
}

Reply score(const Context& context, Exchange& exchange, const Fields& body) {
  std::unique_ptr<PoolingWork> work = start(context, body.values(), true);
  const std::string first_name(body.spelling({"text_1", "queries"}));
  const std::string second_name(body.spelling({"text_2", "documents"}));
  const std::span<const Json> firsts = items_of(body, first_name);
  const std::span<const Json> seconds = items_of(body, second_name);
  if (firsts.size() > 1 && firsts.size() != seconds.size())
    reject_field(first_name, fmt::format("must have one text, or as many as `{}`", second_name));
  for (size_t index = 0; index < seconds.size(); ++index) {
    const std::string name = fmt::format("{}[{}]", second_name, index);
    work->add_pair(text_of(firsts[firsts.size() > 1 ? index : 0], first_name), text_of(seconds[index], name),
                   name);
  }
  const Squash how = read_squash(body, work->pooling().for_ranking);
  work->submit();
  return write_data(exchange, std::move(work), "score", how, score_item);
}

Reply classify(const Context& context, Exchange& exchange, const Fields& body) {
  std::unique_ptr<PoolingWork> work = start(context, body.values(), false);
  const std::span<const Json> items = items_of(body, "input");
  if (items[0].is_number()) work->add_tokens(body["input"], "input");
  for (size_t index = 0; index < items.size() && !items[0].is_number(); ++index) {
    const std::string name = fmt::format("input[{}]", index);
    const Json& item = items[index];
    if (item.is_array()) {
      work->add_tokens(item, name);
    } else {
      add_text_or_pair(item, name, *work);
    }
  }
  const Squash how = read_squash(body, work->pooling().for_classifying);
  work->charge(work->pooling().labels.size() * sizeof(Json));
  work->submit();
  return write_data(exchange, std::move(work), "classify", how, class_item);
}

}  // namespace snug::server::pooling
