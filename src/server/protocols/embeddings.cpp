// Embeddings, in the forms of OpenAI, TEI and the Hugging Face toolkits.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "server/protocols/json_pieces.h"
#include "server/protocols/pooling.h"
#include "server/protocols/pooling_tasks.h"
#include "server/protocols/pooling_work.h"
#include "text/words/byte_alphabet.h"

namespace snug::server::pooling {
namespace {

struct Form {
  bool is_base64 = false;
  bool gives_tokens = false;
  uint32_t dimensions = 0;
  bool normalizes = false;
};

// Whether it is the second of these, the first being the default.
bool is_second(const Fields& body, std::string_view name, std::string_view first, std::string_view second) {
  const std::string_view given = !body.has(name)          ? first
                                 : body[name].is_string() ? std::string_view(body[name].string())
                                                          : "";
  if (given != first && given != second)
    reject_field(name, fmt::format("must be '{}' or '{}'", first, second));
  return given == second;
}

Form read_form(const Fields& body, const PoolingWork& work) {
  body.reject_unless("embed_dtype", {"float32"});
  body.reject_unless("endianness", {"native", "little"});
  const Pooling& pooling = work.pooling();
  Form form{.is_base64 = is_second(body, "encoding_format", "float", "base64"),
            .gives_tokens = is_second(body, "output_value", "sentence_embedding", "token_embeddings")};
  const uint32_t width = form.gives_tokens ? work.hidden_width() : pooling.width;
  form.dimensions = body.count("dimensions", 1, width).value_or(width);
  const bool is_normalized = !form.gives_tokens && !pooling.steps.empty() &&
                             std::holds_alternative<Pooling::Normalize>(pooling.steps.back());
  form.normalizes = body.flag("normalize").value_or(is_normalized && form.dimensions < width);
  return form;
}

// Returns whether there is a list of them.
bool add_inputs(const Fields& body, const std::string& field, PoolingWork& work) {
  const Json& input = body[field];
  if (input.is_string()) {
    work.add_text(input.string(), field);
    return false;
  }
  if (!input.is_array() || input.array().empty())
    reject_field(field, "must be a string, a list of token ids, or a list of either that is not empty");
  if (input.array()[0].is_number()) {
    work.add_tokens(input, field);
    return false;
  }
  size_t index = 0;
  for (const Json& item : input.array()) {
    const std::string name = fmt::format("{}[{}]", field, index++);
    if (item.is_string()) {
      work.add_text(item.string(), name);
    } else if (item.is_array()) {
      work.add_tokens(item, name);
    } else {
      reject_field(name, "must be a string or a list of token ids");
    }
  }
  return true;
}

void append_vector(std::string& out, std::span<float> whole, const Form& form) {
  const std::span<float> vector = whole.first(form.dimensions);
  if (form.normalizes) normalize(vector);
  if (form.is_base64) {
    out += '"' + to_base64({reinterpret_cast<const char*>(vector.data()), vector.size_bytes()}) + '"';
    return;
  }
  for (const float& number : vector) {
    const size_t start = out.size();
    fmt::format_to(std::back_inserter(out), "{}{}", &number == vector.data() ? '[' : ',', number);
    // Clients with types take "1" for an integer.
    if (out.find_first_of(".e", start) == std::string::npos) out += ".0";
  }
  out += ']';
}

// A vector, or a list with one for each token.
Reply write_result(std::string& out, const PoolingWork& work, size_t index, Form form) {
  co_yield work.advance_to(index);
  if (form.gives_tokens) out += '[';
  const std::span<float> result = work.result(index);
  const size_t width = form.gives_tokens ? work.hidden_width() : result.size();
  for (size_t first = 0; first < result.size(); first += width) {
    if (first > 0) out += ", ";
    append_vector(out, result.subspan(first, width), form);
    co_yield Reply::Pause::for_client;
  }
  if (form.gives_tokens) out += ']';
}

Reply write(Exchange& exchange, std::unique_ptr<PoolingWork> work, Form form) {
  co_yield work->until_begun();
  exchange.begin_json();
  std::string& out = exchange.output;
  out +=
      opened({{"object", "list"}, {"model", work->model_name()}, {"usage", work->usage()}}) + ", \"data\": [";
  for (size_t index = 0; index < work->size(); ++index) {
    out +=
        fmt::format(R"({}{{"object": "embedding", "index": {}, "embedding": )", index > 0 ? ", " : "", index);
    co_yield write_result(out, *work, index, form);
    out += '}';
  }
  out += "]}";
}

Reply write_plainly(Exchange& exchange, std::unique_ptr<PoolingWork> work, Form form, Brackets brackets) {
  co_yield work->until_begun();
  exchange.begin_json();
  exchange.output += brackets.open;
  for (size_t index = 0; index < work->size(); ++index) {
    if (index > 0) exchange.output += brackets.between;
    co_yield write_result(exchange.output, *work, index, form);
  }
  exchange.output += brackets.close;
}

// The cosine of the first result with each of the others.
Reply write_similarities(Exchange& exchange, std::unique_ptr<PoolingWork> work, Brackets brackets) {
  co_yield work->until_begun();
  normalize(work->result(0));
  const std::vector<float> source(work->result(0).begin(), work->result(0).end());
  exchange.begin_json();
  exchange.output += brackets.open;
  for (size_t index = 1; index < work->size(); ++index) {
    co_yield work->advance_to(index);
    normalize(work->result(index));
    if (index > 1) exchange.output += brackets.between;
    const double cosine = std::inner_product(source.begin(), source.end(), work->result(index).begin(), 0.0);
    exchange.output += Json(static_cast<float>(cosine)).dump();
  }
  exchange.output += brackets.close;
}

std::unique_ptr<PoolingWork> start(const Context& context, const Json& options) {
  return std::make_unique<PoolingWork>(context, Fields(options, "the body"), ServedModel::Kind::embedder);
}

Reply compare(Exchange& exchange, std::unique_ptr<PoolingWork> work, const Fields& body, Brackets brackets) {
  const Fields inputs(body["inputs"], "inputs");
  if (!inputs["source_sentence"].is_string())
    reject_field("source_sentence", "must be a string, in `inputs`");
  work->add_text(inputs["source_sentence"].string(), "source_sentence");
  add_inputs(inputs, "sentences", *work);
  work->charge(work->pooling().width * sizeof(float));
  work->submit();
  return write_similarities(exchange, std::move(work), brackets);
}

}  // namespace

Reply embed(const Context& context, Exchange& exchange, const Fields& body) {
  std::unique_ptr<PoolingWork> work = start(context, body.values());
  const Form form = read_form(body, *work);
  add_inputs(body, "input", *work);
  work->submit(form.gives_tokens);
  return write(exchange, std::move(work), form);
}

Reply tei::embed(const Context& context, Exchange& exchange, const Fields& body) {
  std::unique_ptr<PoolingWork> work = start(context, as_tei_reads(body));
  const uint32_t width = work->pooling().width;
  const Form form{.dimensions = body.count("dimensions", 1, width).value_or(width),
                  .normalizes = body.flag("normalize").value_or(true)};
  add_inputs(body, "inputs", *work);
  work->submit();
  return write_plainly(exchange, std::move(work), form, {});
}

Reply tei::similarity(const Context& context, Exchange& exchange, const Fields& body) {
  return compare(exchange, start(context, as_tei_reads({body["parameters"], "parameters"})), body, {});
}

Reply feature_extraction(const Context& context, Exchange& exchange, const Fields& body) {
  const Fields parameters = task_parameters(body, "truncation tokenize_kwargs");
  const Fields tokenizing = task_parameters(parameters, "truncation max_length", "tokenize_kwargs");
  const Json::Object both = {
      {"truncation", (parameters.has("truncation") ? parameters : tokenizing)["truncation"]},
      {"max_length", tokenizing["max_length"]}};
  std::unique_ptr<PoolingWork> work = start(context, as_transformers_reads({Json(both), "parameters"}));
  const Form form{.gives_tokens = true, .dimensions = work->hidden_width()};
  // Each text is a batch of one.
  const Brackets brackets = add_inputs(body, "inputs", *work) ? Brackets{"[[", "], [", "]]"} : Brackets();
  work->submit(true);
  return write_plainly(exchange, std::move(work), form, brackets);
}

Reply sentence_embeddings(const Context& context, Exchange& exchange, const Fields& body) {
  task_parameters(body, "");
  std::unique_ptr<PoolingWork> work = start(context, Json());
  const Form form{.dimensions = work->pooling().width};
  const Brackets brackets = add_inputs(body, "inputs", *work) ? Brackets{R"({"embeddings": [)", ", ", "]}"}
                                                              : Brackets{R"({"embeddings": )", "", "}"};
  work->submit();
  return write_plainly(exchange, std::move(work), form, brackets);
}

Reply sentence_similarity(const Context& context, Exchange& exchange, const Fields& body) {
  task_parameters(body, "");
  return compare(exchange, start(context, Json()), body, {R"({"similarities": [)", ", ", "]}"});
}

}  // namespace snug::server::pooling
