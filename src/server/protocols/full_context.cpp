#include "server/protocols/full_context.h"

#include "api/planning/backlog_sizing.h"
#include "base/error.h"
#include "graph/pooling.h"

namespace snug::server {

uint32_t full_context_tokens(const Context& context, const Model& model) {
  if (!context.service.model().has_backlog()) return model.context_tokens();
  const ModelDescription& description = model.description();
  return description.pooling ? model.options().context_tokens.value_or(description.pooling->text.most_tokens)
                             : context_for_backlog(description, model.options());
}

uint32_t full_context_tokens(const Context& context) {
  return full_context_tokens(context, context.service.model());
}

bool has_short_context(const Context& context) {
  return context.service.model().context_tokens() < full_context_tokens(context);
}

void leave_for_more_memory(const Context& context, std::string why) {
  if (context.service.model().has_backlog())
    throw Rejection{Rejection::Kind::too_large, std::move(why), "", kNeedsMemory};
}

void leave_if_too_long(const Context& context, uint64_t text_bytes) {
  const uint64_t most_bytes = context.limits.text_bytes;
  if (text_bytes <= most_bytes || Limits(full_context_tokens(context), 1, 0).text_bytes <= most_bytes) return;
  leave_for_more_memory(
      context, fmt::format("its text has {} bytes, and the budget allows {}.", text_bytes, most_bytes));
}

}  // namespace snug::server
