#pragma once

#include <initializer_list>
#include <string_view>

#include "api/requests/fields.h"

namespace snug::server {

// Rejects any field of OpenAI, vLLM, TGI, SGLang, llama.cpp or transformers that would change the response
// and is not among those that this route `implements`, in lists of names apart by spaces. A value that does
// nothing passes, and so does a name that none of them has, as it does there.
void reject_unimplemented(const Fields& fields, std::initializer_list<std::string_view> implements);

}  // namespace snug::server
