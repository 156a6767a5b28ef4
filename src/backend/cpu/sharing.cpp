#include "backend/cpu/sharing.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace snug::cpu {

Sharing share_evenly(const ShareRules& rules, size_t strips, size_t tokens, size_t threads) {
  Sharing best{};
  size_t best_cost = SIZE_MAX;
  const auto consider = [&](Sharing size) {
    const size_t rounds = ceil_div(ceil_div(strips, size.strips) * ceil_div(tokens, size.tokens), threads);
    const size_t own_strips = std::min(size.strips, strips);
    const size_t each =
        (own_strips + rules.input_cost_strips) * size.tokens + own_strips * rules.weight_cost_tokens;
    // Threads differ in speed, so the last ends about half a share after the others.
    const size_t cost = (2 * rounds + (threads > 1 ? 1 : 0)) * each;
    // The costs are rough, so a finer cut must be clearly better.
    if (cost >= best_cost - best_cost / 32) return;
    best = size;
    best_cost = cost;
  };
  const size_t group = std::min(rules.group_strips, rules.most_strips);
  const size_t fewest_pieces = ceil_div(tokens, rules.most_tokens);
  const size_t most_pieces =
      std::clamp(tokens / rules.least_tokens, fewest_pieces, fewest_pieces + 4 * threads);
  for (size_t pieces = fewest_pieces; pieces <= most_pieces; ++pieces) {
    const size_t tokens_each = std::min<size_t>(round_up(ceil_div(tokens, pieces), rules.token_unit), tokens);
    for (size_t groups = rules.most_strips / group; groups > 0; --groups)
      consider({groups * group, tokens_each});
    consider({1, tokens_each});
  }
  return best;
}

}  // namespace snug::cpu
