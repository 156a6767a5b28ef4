#pragma once

#include "server/protocols/work.h"

// What OpenAI's two routes ask of the engine, with the fields that vLLM, SGLang and llama.cpp add. These
// throw BadField.
namespace snug::server::openai {

// Also rejects the fields that neither this nor the route, which names its `own`, implements. Leaves out the
// prompt, the answer's length and form, and the top log-probabilities.
Request read_request(const Context& context, const Fields& body, std::string_view own);

// The name under which the body limits the answer's length, if it does.
std::string_view length_field(const Fields& body);
bool keeps_stop(const Fields& body);
uint32_t read_answer_count(const Fields& body);
Work::Fit read_fit(const Fields& body);
std::vector<Prompt> read_prompts(const Fields& body);

}  // namespace snug::server::openai
