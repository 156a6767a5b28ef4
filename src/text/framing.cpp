#include "text/framing.h"

#include <algorithm>

namespace snug {
namespace {

using Tokens = std::span<const TokenId>;

Tokens shortened(Tokens text, size_t count, Cut cut) {
  count = std::min(count, text.size());
  return cut.keeps_end ? text.last(count) : text.first(count);
}

std::vector<TokenId> joined(std::initializer_list<Tokens> parts) {
  std::vector<TokenId> tokens;
  for (const Tokens part : parts) tokens.insert(tokens.end(), part.begin(), part.end());
  return tokens;
}

}  // namespace

FramedText frame_text(const Surround& surround, Tokens text, Cut cut) {
  const size_t special = surround.before.size() + surround.after.size();
  const size_t room = cut.most_tokens - std::min(cut.most_tokens, special);
  return {.tokens = joined({surround.before, shortened(text, room, cut), surround.after}),
          .uncut_tokens = special + text.size()};
}

FramedText frame_pair(const PairSurround& surround, Tokens first, Tokens second, Cut cut) {
  const size_t special = surround.before.size() + surround.between.size() + surround.after.size();
  const size_t uncut_tokens = special + first.size() + second.size();
  const size_t room = cut.most_tokens - std::min(cut.most_tokens, special);
  if (first.size() + second.size() > room) {
    Tokens& shorter = first.size() > second.size() ? second : first;
    Tokens& longer = &shorter == &first ? second : first;
    shorter = shortened(shorter, room / 2, cut);
    longer = shortened(longer, room - shorter.size(), cut);
  }
  FramedText framed{.tokens = joined({surround.before, first, surround.between, second, surround.after}),
                    .uncut_tokens = uncut_tokens};
  if (surround.untyped_between)
    framed.second_text_start =
        static_cast<uint32_t>(surround.before.size() + first.size() + *surround.untyped_between);
  return framed;
}

}  // namespace snug
