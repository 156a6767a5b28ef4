// OpenAI's embeddings.

#include <fmt/format.h>

#include <algorithm>

#include "server/protocols/json_pieces.h"
#include "server/protocols/pooling.h"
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

void add_inputs(const Json& input, PoolingWork& work) {
  if (input.is_string()) return work.add_text(input.string(), "input");
  if (!input.is_array() || input.array().empty())
    reject_field("input", "must be a string, a list of token ids, or a list of either that is not empty");
  if (input.array()[0].is_number()) return work.add_tokens(input, "input");
  size_t index = 0;
  for (const Json& item : input.array()) {
    const std::string name = fmt::format("input[{}]", index++);
    if (item.is_string()) {
      work.add_text(item.string(), name);
    } else if (item.is_array()) {
      work.add_tokens(item, name);
    } else {
      reject_field(name, "must be a string or a list of token ids");
    }
  }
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

Reply write(Exchange& exchange, std::unique_ptr<PoolingWork> work, Form form) {
  co_yield work->until_begun();
  exchange.begin_json();
  std::string& out = exchange.output;
  out +=
      opened({{"object", "list"}, {"model", work->model_name()}, {"usage", work->usage()}}) + ", \"data\": [";
  for (size_t index = 0; index < work->size(); ++index) {
    co_yield work->advance_to(index);
    out += fmt::format(R"({}{{"object": "embedding", "index": {}, "embedding": {})", index > 0 ? ", " : "",
                       index, form.gives_tokens ? "[" : "");
    const std::span<float> result = work->result(index);
    const size_t width = form.gives_tokens ? work->hidden_width() : result.size();
    for (size_t first = 0; first < result.size(); first += width) {
      if (first > 0) out += ", ";
      append_vector(out, result.subspan(first, width), form);
      co_yield Reply::Pause::for_client;
    }
    out += form.gives_tokens ? "]}" : "}";
  }
  out += "]}";
}

}  // namespace

Reply embed(const Context& context, Exchange& exchange, const Fields& body) {
  auto work = std::make_unique<PoolingWork>(context, body, ServedModel::Kind::embedder);
  const Form form = read_form(body, *work);
  add_inputs(body["input"], *work);
  work->submit(form.gives_tokens);
  return write(exchange, std::move(work), form);
}

}  // namespace snug::server::pooling
