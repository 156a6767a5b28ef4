#pragma once

#include "server/protocols/work.h"

// One file for each protocol. Those that take a body run on the preparing thread: they check it and submit
// the work, or throw Rejection, and return what will write the response.
namespace snug::server {

namespace tgi {
Reply generate(const Context& context, Exchange& exchange, const Fields& body);
Reply generate_stream(const Context& context, Exchange& exchange, const Fields& body);
// POST /
Reply generate_either(const Context& context, Exchange& exchange, const Fields& body);
Reply tokenize(const Context& context, Exchange& exchange, const Fields& body);
Json info(const Context& context, const char* version);
}  // namespace tgi

namespace openai {
Reply chat(const Context& context, Exchange& exchange, const Fields& body);
Reply complete(const Context& context, Exchange& exchange, const Fields& body);
Json models(const Context& context);
}  // namespace openai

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
