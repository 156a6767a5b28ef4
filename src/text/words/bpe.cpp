#include "text/words/bpe.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <span>

#include "base/arithmetic.h"

namespace snug {
namespace {

// A rank for each position, and a tournament among blocks of them that finds the leftmost of the lowest.
class RankQueue {
 public:
  RankQueue(size_t count, ScratchNumbers& storage) : blocks_(std::bit_ceil(ceil_div(count, kBlockRanks))) {
    storage.assign(count + 2 * blocks_, kNoRank);
    ranks_ = std::span(storage).first(count);
    tree_ = std::span(storage).subspan(count);
  }

  void set(size_t position, uint32_t rank) {
    const uint32_t old_rank = std::exchange(ranks_[position], rank);
    size_t node = blocks_ + position / kBlockRanks;
    if (rank < tree_[node]) {
      tree_[node] = rank;
    } else if (old_rank == tree_[node] && old_rank != rank) {
      const std::span<const uint32_t> ranks = block(node);
      tree_[node] = *std::min_element(ranks.begin(), ranks.end());
    } else {
      return;
    }
    for (; node > 1; node /= 2) tree_[node / 2] = std::min(tree_[node], tree_[node ^ 1]);
  }

  [[nodiscard]] std::optional<size_t> best() const {
    const uint32_t lowest = tree_[1];
    if (lowest == kNoRank) return std::nullopt;
    size_t node = 1;
    while (node < blocks_) node = tree_[2 * node] == lowest ? 2 * node : 2 * node + 1;
    const std::span<const uint32_t> ranks = block(node);
    return &*std::find(ranks.begin(), ranks.end(), lowest) - ranks_.data();
  }

 private:
  static constexpr size_t kBlockRanks = 32;

  [[nodiscard]] std::span<const uint32_t> block(size_t node) const {
    const std::span<const uint32_t> rest = ranks_.subspan((node - blocks_) * kBlockRanks);
    return rest.first(std::min(rest.size(), kBlockRanks));
  }

  size_t blocks_;
  std::span<uint32_t> ranks_;
  std::span<uint32_t> tree_;  // The root is at 1, and the blocks follow from `blocks_`.
};

// A merged symbol keeps its id in its first cell. Its second and last cells hold this flag and its width,
// which lead to its neighbours without any list of links.
constexpr uint32_t kWidthFlag = 1U << 31;

// Merges in place, and returns how many symbols are left at the front.
size_t merge_all(std::span<uint32_t> cells, const MergeRules& rules, ScratchNumbers& storage) {
  const auto width_in = [&](size_t cell) -> size_t {
    return cell < cells.size() && (cells[cell] & kWidthFlag) != 0 ? cells[cell] & ~kWidthFlag : 1;
  };
  const auto next = [&](size_t symbol) { return symbol + width_in(symbol + 1); };
  RankQueue queue(cells.size(), storage);
  const auto rank_pair = [&](size_t left) {
    const size_t right = next(left);
    queue.set(left, right < cells.size() ? rules.find(cells[left], cells[right]).rank : kNoRank);
  };

  for (size_t symbol = 0; symbol < cells.size(); ++symbol) rank_pair(symbol);
  while (const std::optional<size_t> best = queue.best()) {
    const size_t left = *best;
    const size_t right = next(left);
    const size_t end = next(right);
    cells[left] = rules.find(cells[left], cells[right]).result;
    cells[left + 1] = cells[end - 1] = kWidthFlag | static_cast<uint32_t>(end - left);
    queue.set(right, kNoRank);
    rank_pair(left);
    if (left > 0) rank_pair(left - width_in(left - 1));
  }

  size_t count = 0;
  for (size_t symbol = 0; symbol < cells.size(); symbol = next(symbol)) cells[count++] = cells[symbol];
  return count;
}

}  // namespace

Bpe::Bpe(const Settings& model, const Vocabulary& vocabulary, std::unique_ptr<const MergeRules> rules)
    : vocabulary_(vocabulary),
      rules_(std::move(rules)),
      unknown_(vocabulary, model.has("unk_token") ? vocabulary.find(model.text("unk_token")) : kNoToken,
               model.flag("byte_fallback", false)),
      drops_unknown_(!model.has("unk_token")),
      fuses_unknown_(model.flag("fuse_unk", false)),
      prefers_whole_words_(model.flag("ignore_merges", false)) {
  model.allow_only({"dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix", "fuse_unk",
                    "byte_fallback", "ignore_merges"});
  const Json& dropout = model.json()["dropout"];
  if (!dropout.is_null() && (!dropout.is_number() || dropout.number() != 0)) {
    model.refuse_unsupported("the setting 'dropout'");
  }
  for (const std::string key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model.has(key) && !model.text(key).empty()) model.refuse_unsupported("the setting '" + key + "'");
  }
}

void Bpe::encode(std::string_view word, Workspace& workspace, ScratchNumbers& ids) const {
  if (prefers_whole_words_ && word.size() <= vocabulary_.longest_bytes()) {
    if (const TokenId id = vocabulary_.find(word); id != kNoToken) return ids.push_back(id);
  }
  const size_t start = ids.size();
  append_characters(word, ids);
  if (ids.size() - start < 2) return;
  ids.resize(start + merge_all(std::span(ids).subspan(start), *rules_, workspace.per_symbol));
}

// As in the tokenizers library, an unknown token waits for the next known character, even past byte tokens.
void Bpe::append_characters(std::string_view word, ScratchNumbers& ids) const {
  TokenId waiting = kNoToken;
  const auto flush = [&] {
    if (waiting != kNoToken) ids.push_back(std::exchange(waiting, kNoToken));
  };
  for (; !word.empty(); word.remove_prefix(character_bytes(word[0]))) {
    const std::string_view character = word.substr(0, character_bytes(word[0]));
    if (const TokenId id = vocabulary_.find(character); id != kNoToken) {
      flush();
      ids.push_back(id);
    } else if (!unknown_.append_bytes(character, ids) && !drops_unknown_) {
      if (!fuses_unknown_) flush();
      waiting = unknown_.id_for(character);
    }
  }
  flush();
}

}  // namespace snug
