#include "text/words/unigram.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace snug {
namespace {

constexpr TokenId kUnknownCharacter = kNoToken - 1;
constexpr double kUnknownPenalty = 10;
// The search takes this many steps for each character.
constexpr size_t kMostUnigramTokenBytes = 1024;

}  // namespace

Unigram::Unigram(const Settings& model, const Vocabulary& vocabulary, std::vector<double> scores)
    : vocabulary_(vocabulary),
      scores_(std::move(scores)),
      unknown_id_(model.has("unk_id") ? model.count("unk_id") : kNoToken),
      unknown_(vocabulary, unknown_id_, model.flag("byte_fallback", false)) {
  model.allow_only({"unk_id", "byte_fallback"});
  if (model.has("unk_id") && !vocabulary.contains(unknown_id_)) {
    model.refuse_damaged("'unk_id' is not in the vocabulary");
  }
  if (vocabulary.longest_bytes() > kMostUnigramTokenBytes) {
    model.refuse_unsupported("a Unigram token of more than 1024 bytes");
  }
  unknown_score_ = *std::min_element(scores_.begin(), scores_.end()) - kUnknownPenalty;
}

void Unigram::search(std::string_view word, Workspace& workspace) const {
  ScratchNumbers& last_tokens = workspace.per_symbol;
  last_tokens.assign(word.size() + 1, kNoToken);
  // No token reaches further ahead than this ring holds.
  workspace.scores.resize(std::bit_ceil(vocabulary_.longest_bytes() + sizeof(char32_t) + 1));
  const auto best_sum = [&](size_t end) -> double& {
    return workspace.scores[end & (workspace.scores.size() - 1)];
  };

  best_sum(0) = 0;
  for (size_t start = 0; start < word.size(); start += character_bytes(word[start])) {
    const auto offer = [&](TokenId id, size_t bytes, double score) {
      const double sum = best_sum(start) + score;
      if (last_tokens[start + bytes] != kNoToken && sum <= best_sum(start + bytes)) return;
      best_sum(start + bytes) = sum;
      last_tokens[start + bytes] = id;
    };
    const size_t first_bytes = character_bytes(word[start]);
    bool is_known = false;
    vocabulary_.for_each_prefix(word.substr(start), [&](TokenId id, size_t bytes) {
      is_known |= bytes == first_bytes;
      offer(id, bytes, scores_[id]);
    });
    if (!is_known) offer(kUnknownCharacter, first_bytes, unknown_score_);
  }
}

// The best cutting is read from the end, so the ids are gathered backwards.
void Unigram::encode(std::string_view word, Workspace& workspace, ScratchNumbers& ids) const {
  search(word, workspace);
  const ScratchNumbers& last_tokens = workspace.per_symbol;
  const auto reverse_from = [&](size_t start) {
    std::reverse(ids.begin() + static_cast<ptrdiff_t>(start), ids.end());
  };
  const auto is_unknown = [&](TokenId id) { return id == kUnknownCharacter || id == unknown_id_; };
  const auto start_of_last = [&](size_t end) {
    const TokenId id = last_tokens[end];
    return end -
           (id == kUnknownCharacter ? last_character(word.substr(0, end)) : vocabulary_.text(id)).size();
  };

  const size_t first_id = ids.size();
  for (size_t end = word.size(), start = 0; end > 0; end = start) {
    start = start_of_last(end);
    if (!is_unknown(last_tokens[end])) {
      ids.push_back(last_tokens[end]);
      continue;
    }
    while (start > 0 && is_unknown(last_tokens[start])) start = start_of_last(start);
    const std::string_view run = word.substr(start, end - start);
    const size_t first_run_id = ids.size();
    if (const TokenId id = vocabulary_.find(run); id != kNoToken) {
      ids.push_back(id);
    } else if (!unknown_.append_bytes(run, ids)) {
      ids.push_back(unknown_.id_for(run));
    }
    reverse_from(first_run_id);
  }
  reverse_from(first_id);
}

}  // namespace snug
