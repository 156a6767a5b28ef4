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

// Those of Text Embeddings Inference.
namespace tei {
Reply embed(const Context& context, Exchange& exchange, const Fields& body);
Reply similarity(const Context& context, Exchange& exchange, const Fields& body);
Reply predict(const Context& context, Exchange& exchange, const Fields& body);
Reply rerank(const Context& context, Exchange& exchange, const Fields& body);
}  // namespace tei

// The tasks of the Hugging Face toolkits, which call transformers or sentence-transformers.
Reply feature_extraction(const Context& context, Exchange& exchange, const Fields& body);
Reply sentence_embeddings(const Context& context, Exchange& exchange, const Fields& body);
Reply sentence_similarity(const Context& context, Exchange& exchange, const Fields& body);
Reply text_classification(const Context& context, Exchange& exchange, const Fields& body);
Reply sentence_ranking(const Context& context, Exchange& exchange, const Fields& body);

}  // namespace snug::server::pooling
