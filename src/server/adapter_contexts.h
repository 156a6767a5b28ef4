#pragma once

#include "server/protocols/work.h"

namespace snug::server {

// Gives the model's own context, which is otherwise complete, one for each named adapter.
void add_adapter_contexts(Context& context);

// That of the adapter which the request names in any protocol's way. Null if it names none.
// Throws Rejection or BadField.
const Context* find_adapter_context(const Context& context, const HttpRequest& request, const Fields& body);

}  // namespace snug::server
