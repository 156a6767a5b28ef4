// tokenizer.json, and the older vocab.json with merges.txt.

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "checkpoint/model_path.h"
#include "text/loading/file_cursor.h"
#include "text/loading/tokenizer_source.h"

namespace snug {
namespace {

constexpr std::string_view kVocabulary = "model/vocab";
constexpr std::string_view kMerges = "model/merges";
constexpr std::string_view kAddedTokens = "added_tokens";

using MergeVisitor = TokenizerSource::MergeVisitor;

VocabularySize size_of(const JsonTable& table) {
  const uint64_t highest_id = std::min(table.highest_integer, kMostTokens);
  return {table.is_object && table.items > 0 ? highest_id + 1 : table.items, table.string_bytes};
}

// From an object of ids.
void visit_numbered_tokens(const JsonFile& file, std::string_view table,
                           const TokenizerSource::TokenVisitor& visit) {
  file.for_each_item(table, [&](std::string_view text, const Json& id) {
    if (!id.is_integer())
      refuse_damaged(file.path(), fmt::format("the token '{}' has no valid id", printable(text)));
    visit(static_cast<TokenId>(id.integer()), text, 0);
  });
}

void visit_merge(std::string_view left, std::string_view right, std::string_view path,
                 const MergeVisitor& visit) {
  if (visit(left, right)) return;
  refuse_damaged(path, fmt::format("the merge of '{}' and '{}' needs a token that is not in the vocabulary",
                                   printable(left), printable(right)));
}

bool is_merge_line(std::string_view line) { return !line.empty() && !line.starts_with("#version"); }

void visit_merge_line(std::string_view line, std::string_view path, const MergeVisitor& visit) {
  if (!is_merge_line(line)) return;
  if (std::count(line.begin(), line.end(), ' ') != 1) {
    refuse_damaged(path, fmt::format("the merge '{}' is not two tokens", printable(line)));
  }
  const size_t space = line.find(' ');
  visit_merge(line.substr(0, space), line.substr(space + 1), path, visit);
}

bool is_pair_led_by_string(const Json& value) {
  return value.is_array() && value.array().size() == 2 && value.array()[0].is_string();
}

class TokenizerJson : public TokenizerSource {
 public:
  explicit TokenizerJson(const std::string& path)
      : file_(path,
              [](std::string_view at) { return at == kVocabulary || at == kMerges || at == kAddedTokens; }) {
    const Settings root(file_.outline(), path);
    // transformers switches truncation and padding off unless it is asked for them.
    root.allow_only({"version", "truncation", "padding", "normalizer", "pre_tokenizer", "post_processor",
                     "decoder", "model"});
    const Settings model = root.child("model");
    // Old files give no type.
    const bool is_word_piece =
        model.has("type") ? model.type() == "WordPiece" : model.has("max_input_chars_per_word");
    if (model.has("type") && model.type() != "BPE" && model.type() != "Unigram" && !is_word_piece)
      model.refuse_type();
    const JsonTable* const vocabulary = file_.table(kVocabulary);
    const JsonTable* const merges = file_.table(kMerges);
    if (vocabulary == nullptr) model.refuse_damaged("'vocab' is missing");
    const bool is_bpe = model.has("type") ? model.type() == "BPE" : vocabulary->is_object && !is_word_piece;
    if ((is_bpe || is_word_piece) != vocabulary->is_object)
      model.refuse_damaged("'vocab' does not have the form of this type");
    if (is_bpe && merges == nullptr)
      model.refuse_unsupported("a model that is not Unigram and has no 'merges'");
    summary_ = {.path = path,
                .model = is_bpe          ? Model::listed_bpe
                         : is_word_piece ? Model::word_piece
                                         : Model::unigram,
                .vocabulary = size_of(*vocabulary),
                .merges = is_bpe ? merges->items : 0,
                .reading_bytes = file_.peak_bytes(),
                .has_post_processor = true};
  }

  [[nodiscard]] const Json& description() const override { return file_.outline(); }

  void for_each_token(const TokenVisitor& visit) const override {
    if (summary_.model != Model::unigram) return visit_numbered_tokens(file_, kVocabulary, visit);
    TokenId id = 0;
    file_.for_each_item(kVocabulary, [&](std::string_view, const Json& entry) {
      if (!is_pair_led_by_string(entry) || !entry.array()[1].is_number()) {
        refuse_damaged(file_.path(), fmt::format("token {} is not a string and a score", id));
      }
      visit(id++, entry.array()[0].string(), entry.array()[1].number());
    });
  }

  void for_each_merge(const MergeVisitor& visit) const override {
    file_.for_each_item(kMerges, [&](std::string_view, const Json& merge) {
      if (merge.is_string()) return visit_merge_line(merge.string(), file_.path(), visit);
      if (!is_pair_led_by_string(merge) || !merge.array()[1].is_string()) {
        refuse_damaged(file_.path(), fmt::format("the merge {} is not two tokens", printable(merge.dump())));
      }
      visit_merge(merge.array()[0].string(), merge.array()[1].string(), file_.path(), visit);
    });
  }

  void for_each_added_token(const AddedTokenVisitor& visit) const override {
    file_.for_each_item(kAddedTokens, [&](std::string_view, const Json& entry) {
      visit(AddedToken::from(Settings(entry, fmt::format("{}: {}", file_.path(), kAddedTokens)), false));
    });
  }

 private:
  JsonFile file_;
};

class VocabAndMerges : public TokenizerSource {
 public:
  VocabAndMerges(const std::string& vocab_path, const std::string& merges_path, TokenizerConfig& config)
      : vocab_(vocab_path, [](std::string_view) { return true; }), merges_(model_path::open(merges_path)) {
    Json::Object steps = config.require_class("GPT2Tokenizer", vocab_path).steps(config.settings()).object();
    steps.emplace_back("model", Json::Object{});
    description_ = std::move(steps);
    summary_ = {
        .path = vocab_path, .vocabulary = size_of(*vocab_.table("")), .reading_bytes = vocab_.peak_bytes()};
    for_each_line(merges_, [&](std::string_view line) { summary_.merges += is_merge_line(line) ? 1 : 0; });
  }

  [[nodiscard]] const Json& description() const override { return description_; }
  void for_each_token(const TokenVisitor& visit) const override { visit_numbered_tokens(vocab_, "", visit); }
  void for_each_merge(const MergeVisitor& visit) const override {
    for_each_line(merges_, [&](std::string_view line) { visit_merge_line(line, merges_.path(), visit); });
  }

 private:
  JsonFile vocab_;
  InputFile merges_;
  Json description_;
};

}  // namespace

std::unique_ptr<TokenizerSource> open_tokenizer_json(const std::string& path) {
  return std::make_unique<TokenizerJson>(path);
}

std::unique_ptr<TokenizerSource> open_vocab_and_merges(const std::string& vocab_path,
                                                       const std::string& merges_path,
                                                       TokenizerConfig& config) {
  return std::make_unique<VocabAndMerges>(vocab_path, merges_path, config);
}

}  // namespace snug
