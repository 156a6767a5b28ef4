// Reranking, scoring pairs and classifying.

#include <algorithm>
#include <ctime>
#include <numeric>

#include "base/error.h"
#include "server/protocols/json_pieces.h"
#include "server/protocols/pooling.h"
#include "server/protocols/pooling_work.h"

namespace snug::server::pooling {
namespace {

using Squash = Pooling::Squash;

std::unique_ptr<PoolingWork> start(const Context& context, const Fields& body, bool needs_one_label) {
  auto work = std::make_unique<PoolingWork>(context, body, ServedModel::Kind::reranker);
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

// `item` gets each input's number and scores.
Reply write_data(Exchange& exchange, std::unique_ptr<PoolingWork> work, const char* kind, Squash how,
                 Json (*item)(const Pooling&, size_t, std::span<const float>)) {
  co_yield work->until_begun();
  exchange.begin_json();
  exchange.output += head_of(*work, kind) + ", \"data\": [";
  for (size_t index = 0; index < work->size(); ++index) {
    co_yield work->advance_to(index);
    squash(how, work->result(index));
    exchange.output += (index > 0 ? ", " : "") + item(work->pooling(), index, work->result(index)).dump();
  }
  exchange.output += "]}";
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

// `documents` is empty if they are not to be returned.
Reply write_ranking(Exchange& exchange, std::unique_ptr<PoolingWork> work, Squash how, size_t most,
                    std::vector<std::string> documents) {
  std::vector<float> scores(work->size());
  for (size_t index = 0; index < scores.size(); ++index) {
    co_yield work->advance_to(index);
    scores[index] = work->result(index)[0];
  }
  // By the logits, since the logistic function rounds high ones together.
  std::vector<uint32_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](uint32_t index) { return std::pair(-scores[index], index); });
  order.resize(std::min(order.size(), most));
  squash(how, scores);

  exchange.begin_json();
  std::string& out = exchange.output;
  out += head_of(*work, "rerank") + ", \"results\": [";
  for (const uint32_t index : order) {
    out += fmt::format(R"({}{{"index": {}, "relevance_score": {})", index != order[0] ? ", " : "", index,
                       Json(scores[index]).dump());
    if (!documents.empty()) {
      out += R"(, "document": {"text": ")";
      co_yield write_text(out, documents[index]);
      out += "\"}";
    }
    out += '}';
    co_yield Reply::Pause::for_client;
  }
  out += "]}";
}

}  // namespace

Reply rerank(const Context& context, Exchange& exchange, const Fields& body) {
  std::unique_ptr<PoolingWork> work = start(context, body, true);
  const std::string& query = text_of(body["query"], "query");
  const bool returns_documents = body.flag("return_documents").value_or(true);
  // vLLM's 0 means all.
  const uint32_t most = body.count(body.spelling({"top_n", "top_k"}), 0).value_or(0);
  std::vector<std::string> documents;
  size_t index = 0;
  for (const Json& item : items_of(body, "documents")) {
    const std::string name = fmt::format("documents[{}]", index++);
    const std::string& text = text_of(item, name);
    work->add_pair(query, text, name);
    work->charge(3 * sizeof(uint32_t) + (returns_documents ? text.size() + 3 * sizeof(std::string) : 0));
    if (returns_documents) documents.push_back(text);
  }
  const Squash how = read_squash(body, work->pooling().for_ranking);
  work->submit();
  return write_ranking(exchange, std::move(work), how, most > 0 ? most : SIZE_MAX, std::move(documents));
}

Reply score(const Context& context, Exchange& exchange, const Fields& body) {
  std::unique_ptr<PoolingWork> work = start(context, body, true);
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
  std::unique_ptr<PoolingWork> work = start(context, body, false);
  const std::span<const Json> items = items_of(body, "input");
  if (items[0].is_number()) work->add_tokens(body["input"], "input");
  for (size_t index = 0; index < items.size() && !items[0].is_number(); ++index) {
    const std::string name = fmt::format("input[{}]", index);
    const Json& item = items[index];
    if (item.is_array()) {
      work->add_tokens(item, name);
    } else if (item["text_pair"].is_null()) {
      work->add_text(text_of(item, name), name);
    } else {
      work->add_pair(text_of(item, name), text_of(item["text_pair"], name), name);
    }
  }
  const Squash how = read_squash(body, work->pooling().for_classifying);
  work->charge(work->pooling().labels.size() * sizeof(Json));
  work->submit();
  return write_data(exchange, std::move(work), "classify", how, class_item);
}

}  // namespace snug::server::pooling
