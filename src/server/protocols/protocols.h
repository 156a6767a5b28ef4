#pragma once

#include "server/protocols/work.h"

// One file or folder for each protocol. Those that take a body run on the preparing thread: they check it and
// submit the work, or throw Rejection, and return what will write the response.
namespace snug::server {

namespace tgi {
Reply generate(const Context& context, Exchange& exchange, const Fields& body);
Reply generate_stream(const Context& context, Exchange& exchange, const Fields& body);
// POST /
Reply generate_either(const Context& context, Exchange& exchange, const Fields& body);
const std::string& inputs_of(const Fields& body);
Json info(const Context& context, const char* version);
}  // namespace tgi

namespace openai {
Reply chat(const Context& context, Exchange& exchange, const Fields& body);
Reply complete(const Context& context, Exchange& exchange, const Fields& body);
}  // namespace openai

namespace responses {
Reply create(const Context& context, Exchange& exchange, const Fields& body);
Reply count_tokens(const Context& context, Exchange& exchange, const Fields& body);
// GET or DELETE.
void answer_for_stored(const Context& context, Exchange& exchange, std::string_view id);
}  // namespace responses

namespace messages {
Reply create(const Context& context, Exchange& exchange, const Fields& body);
Reply count_tokens(const Context& context, Exchange& exchange, const Fields& body);
}  // namespace messages

namespace models {
Json list(const Context& context, Dialect dialect);
Json find(const Context& context, Dialect dialect, std::string_view escaped_name);
}  // namespace models

namespace tokens {
// With TGI's body or vLLM's.
Reply tokenize(const Context& context, Exchange& exchange, const Fields& body);
Reply tokenize_chat(const Context& context, Exchange& exchange, const Fields& body);
Reply detokenize(const Context& context, Exchange& exchange, const Fields& body);
}  // namespace tokens

// The Hugging Face toolkits of SageMaker and Inference Endpoints, which call a transformers pipeline.
namespace toolkit {
bool knows_task(std::string_view task);
// Their bodies and TGI's look much alike.
bool is_meant(const Context& context, const Fields& body);
Reply predict(const Context& context, Exchange& exchange, const Fields& body);
// POST /pipeline, for snug's Python package: one text or chat, answered a token at a time and unparsed.
Reply stream(const Context& context, Exchange& exchange, const Fields& body);
}  // namespace toolkit

}  // namespace snug::server
