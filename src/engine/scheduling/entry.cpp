#include "engine/scheduling/entry.h"

#include <algorithm>

namespace snug {

// The last token always runs, since its logits were not kept, and so do those that are yet to be scored.
std::span<const TokenId> Entry::reusable() const {
  return known().first(is_scoring() ? scored_end - 1 : known().size() - 1);
}

void Entry::reuse_pages() const {
  if (is_parked()) return;
  const size_t count = sequence().reuse_pages(reusable());
  if (job->made() == 0) job->cached_tokens += count;
}

bool Entry::is_scoring() const { return job->order().scores_prompt && scored_end < job->answer_start(); }

size_t Entry::logit_rows() const {
  if (!is_scoring()) return rows > 0 && rows >= unseen() ? 1 : 0;
  const size_t end = sequence().tokens().size() + rows;
  return std::min(rows, end + 1 - std::min(end + 1, scored_end));
}

std::span<const TokenId> Entry::encoder_prompt() const {
  return job->order().decoder_start ? job->order().prompt : std::span<const TokenId>();
}

bool Entry::needs_logits() const {
  return search != nullptr || job->order().rules != nullptr || !job->order().shown_tokens.empty();
}

Query Entry::query_at(size_t position) const {
  const JobOrder& order = job->order();
  Query query{.kind = Query::Kind::score, .history = job->tokens_before(position)};
  if (position < job->answer_start()) {
    query.token = job->tokens_before(position + 1).back();
  } else {
    if (order.most_new_tokens == 0) return {};
    const bool may_end = position - job->answer_start() >= order.least_new_tokens;
    query.kind = Query::Kind::choice;
    query.sampling = order.sampling;
    query.steering = {job->answer_start(), order.penalties, order.biases,
                      may_end ? std::span<const TokenId>() : order.end_tokens};
    if (penalises(order.sampling, order.penalties)) {
      query.steering.counts = slot->history.count(known(), job->answer_start());
      query.steering.counted_tokens = known().size();
    }
  }
  query.top = job->top_at(position);
  return query;
}

JobRules Entry::rules() const {
  static const TokenRules none;
  const JobOrder& order = job->order();
  return {.rules = order.rules ? *order.rules : none,
          .history = slot->history,
          .prompt = order.prompt,
          .end_tokens = order.end_tokens,
          .answer_start = job->answer_start(),
          .longest_text = job->all_tokens().size()};
}

}  // namespace snug
