#pragma once

#include "server/protocols/work.h"

// The routes of embedders, rerankers and classifiers. As in protocols.h.
namespace snug::server::pooling {

// OpenAI's.
Reply embed(const Context& context, Exchange& exchange, const Fields& body);
// Cohere's, Jina's and vLLM's.
Reply rerank(const Context& context, Exchange& exchange, const Fields& body);
// vLLM's.
Reply classify(const Context& context, Exchange& exchange, const Fields& body);
Reply score(const Context& context, Exchange& exchange, const Fields& body);

}  // namespace snug::server::pooling
