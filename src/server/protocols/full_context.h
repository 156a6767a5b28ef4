#pragma once

#include "server/protocols/work.h"

// A batch's budget may shorten its context, but must change no result. So its requests are judged by the full
// context, and one that then outgrows the plan gets no result at all, and is left for a run with more memory.
namespace snug::server {

inline constexpr std::string_view kNeedsMemory = "needs_more_memory";  // The code of such a Rejection.

// What ample memory would give one of a batch's models. A server's is just its own.
uint32_t full_context_tokens(const Context& context, const Model& model);
// The same, of the first model.
uint32_t full_context_tokens(const Context& context);
bool has_short_context(const Context& context);

// In a batch, throws such a Rejection. Otherwise does nothing.
void leave_for_more_memory(const Context& context, std::string why);
// Does so for a text beyond the limit on bytes, if that comes of a short context.
void leave_if_too_long(const Context& context, uint64_t text_bytes);

}  // namespace snug::server
